import gc
import os
import re
from pathlib import Path

import pytest

import relay_cli  # noqa: F401  (it sets how often garbage is collected)

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # `datasets` would report each local load
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.fsync = lambda _: None  # no test loses power, and each file would wait for the disk
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def _each_kind_of_figure_is_rasterised_once():
    """Every figure is drawn, so data that cannot be drawn fail. But layout and pixels take five
    sixths of the time, so a figure whose name has been saved before gets that first file."""
    from matplotlib.figure import Figure

    savefig, first_files = Figure.savefig, {}

    def save(figure, path, **options):
        name = re.sub(r".*?[0-9a-f]{8}-", "", Path(path).name)  # without the scratch file's mark
        is_pdf = name.endswith(".pdf")  # it is the figure that has just been drawn as a PNG
        if (kind := "pdf" if is_pdf else name) not in first_files:
            savefig(figure, path, **options)
            first_files[kind] = Path(path).read_bytes()
        elif not is_pdf:
            figure.set_layout_engine("none")
            figure.draw_without_rendering()
        Path(path).write_bytes(first_files[kind])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", save)
        yield


@pytest.fixture(scope="module", autouse=True)
def _short_clips(request):
    """Three steps of each episode. A module that looks into clips is marked `whole_clips`."""
    from eval.report import replay

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("whole_clips"):
            patch.setattr(replay, "MOST_FRAMES", 3)
            patch.setattr(replay, "_END_PAUSE", 0)
        yield


@pytest.fixture(scope="module", autouse=True)
def _libraries_are_no_garbage():
    """Each lack of memory that a test feigns starts a collection, which would go through them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _wandb_stays_out_of_home(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wandb"))
    os.environ |= dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"), folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random SmolVLM."""
    from tests.tiny import save

    return str(save(tmp_path_factory.mktemp("models") / "tiny"))


def pytest_sessionfinish():
    gc.unfreeze()  # or compiled libraries report their frozen objects as leaks
