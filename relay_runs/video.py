"""Frames to an MP4 file that browsers and wandb play."""

from collections.abc import Sequence
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from relay_env.world import Frame
from relay_runs.files import replacing


def write_video(path: Path, frames: Sequence[Frame], fps: int = 4) -> None:
    """H.264 needs even sides, so an odd one gains a copy of its last line."""
    height, width, _ = frames[0].shape
    padding = ((0, height % 2), (0, width % 2), (0, 0))
    size = (width + width % 2, height + height % 2)
    with replacing(path) as scratch:
        writer = imageio_ffmpeg.write_frames(
            str(scratch), size, fps=fps, quality=7, macro_block_size=1
        )
        writer.send(None)
        try:
            for frame in frames:
                writer.send(np.pad(frame, padding, mode="edge").tobytes())
        finally:
            writer.close()
