import os

import pytest

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # `datasets` would report each local load
os.environ["SDL_VIDEODRIVER"] = "dummy"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def _wandb_stays_out_of_home(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wandb"))
    os.environ |= dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"), folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random SmolVLM."""
    from tests.tiny import save

    return str(save(tmp_path_factory.mktemp("models") / "tiny"))
