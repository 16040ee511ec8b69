import weakref
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

from relay_env import InputError
from relay_runs.files import user_path
from relay_runs.video import write_video


def test_a_users_path_is_expanded_or_refused_by_name(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert user_path("~/runs") == Path("/home/me/runs")
    assert user_path(Path("runs/~x")) == Path("runs/~x")
    with pytest.raises(InputError, match="no home folder for ~no-such-user;"):
        user_path("~no-such-user/x")


def test_a_video_is_streamed(tmp_path):
    made = []

    def frames():
        for shade in range(40):
            assert sum(earlier() is not None for earlier in made) <= 2
            frame = np.full((15, 17, 3), 6 * shade, np.uint8)
            made.append(weakref.ref(frame))
            yield frame

    write_video(tmp_path / "clip.mp4", frames())
    header, *read = imageio_ffmpeg.read_frames(str(tmp_path / "clip.mp4"))
    assert header["size"] == (18, 16)
    assert [frame[0] for frame in read] == pytest.approx(range(0, 240, 6), abs=4)
    with pytest.raises(InputError, match="at least one frame"):
        write_video(tmp_path / "empty.mp4", iter([]))
