"""Frames to an MP4 file that browsers and wandb play."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from relay_env.errors import InputError
from relay_env.world import Frame
from relay_runs.files import replacing

_QUICK = ["-preset", "veryfast", "-threads", "1"]  # our flat pictures gain little from more effort


def write_video(path: Path, frames: Iterable[Frame], fps: int = 4) -> None:
    """Encode each frame as it comes, so that a long clip takes no more memory than a short one.

    Args:
        path: The MP4 file to write.
        frames: At least one picture, all of one size.
        fps: Frames a second.
    """
    rest = iter(frames)
    if (first := next(rest, None)) is None:
        raise InputError(f"the clip {path} needs at least one frame")
    height, width, _ = first.shape
    # H.264 needs even sides, so an odd one gains a copy of its last line.
    padding = ((0, height % 2), (0, width % 2), (0, 0))
    size = (width + width % 2, height + height % 2)
    with replacing(path) as scratch:
        writer = imageio_ffmpeg.write_frames(
            str(scratch), size, fps=fps, quality=7, macro_block_size=1, output_params=_QUICK
        )
        writer.send(None)
        try:
            for frame in chain([first], rest):
                even = np.pad(frame, padding, mode="edge") if size != (width, height) else frame
                writer.send(even.tobytes())
        finally:
            writer.close()
