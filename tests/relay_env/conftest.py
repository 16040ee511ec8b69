import pytest

import relay_env


@pytest.fixture
def dummy_display(monkeypatch):
    """A display that needs no screen, and a window that does not wait between frames."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setitem(relay_env.parallel_env.metadata, "render_fps", 0)
