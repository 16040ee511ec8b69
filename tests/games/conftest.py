import pytest

from eval.report import replay, viewer
from tests.released.test_released import touched


@pytest.fixture(autouse=True)
def _little_is_drawn(monkeypatch):
    """Clips and the viewer would be most of the time. One test asks for the viewer's episodes."""
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)
