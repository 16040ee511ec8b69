import os
import subprocess
import sys

import pytest

from relay_cli import environment
from relay_cli.environment import prepare_environment
from relay_env import InputError


def test_figures_are_drawn_under_a_notebooks_backend():
    code = (
        "from relay_cli.environment import prepare_environment; prepare_environment();"
        "import matplotlib"
    )
    inherited = os.environ | {"MPLBACKEND": "a-notebooks-own-backend"}
    subprocess.run([sys.executable, "-c", code], env=inherited, check=True)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder at the front of the path, with another package called `agents`."""
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "agents", raising=False)
    return tmp_path


@pytest.mark.parametrize("same_folder", [False, True])
def test_the_clash_with_openai_agents_is_named(site, monkeypatch, same_folder):
    (site / "openai_agents-1.0.dist-info").mkdir()
    (site / "openai_agents-1.0.dist-info" / "METADATA").write_text("Name: openai-agents\n")
    if same_folder:
        monkeypatch.setattr(environment, "__file__", str(site / "relay_cli" / "environment.py"))
    with pytest.raises(InputError, match="openai-agents and relay-chain both install"):
        prepare_environment()


def test_any_other_package_that_hides_ours_is_named(site):
    with pytest.raises(InputError, match=f"{site.name}.agents.__init__.py hides"):
        prepare_environment()
