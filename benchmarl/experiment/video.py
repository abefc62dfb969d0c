"""Writing frames as a video."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

FRAMES_PER_SECOND = 20


def as_rgb(frame: np.ndarray) -> np.ndarray:
    """``[height, width, 3]`` bytes from a frame of bytes, or of floats up to 1 or up to 255."""
    frame = np.asarray(frame)[..., :3]
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = frame * 255
    return np.ascontiguousarray(frame, dtype=np.uint8)


def write_video(path: Path, frames: Sequence[np.ndarray]) -> bool:
    """Write an mp4. A failure is a warning, since no run should end over a video."""
    try:
        import imageio_ffmpeg

        path.parent.mkdir(parents=True, exist_ok=True)
        height, width = frames[0].shape[:2]
        writer = imageio_ffmpeg.write_frames(
            str(path),
            (width, height),
            fps=FRAMES_PER_SECOND,
            macro_block_size=2,  # the codec needs even sides; the default would resize to 16s
            ffmpeg_log_level="error",
        )
        writer.send(None)
        for frame in frames:
            writer.send(as_rgb(frame))
        writer.close()
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        warnings.warn(
            f"No video, because it could not be encoded ({type(error).__name__}). "
            "Run 'pip install imageio-ffmpeg', or set experiment.render=false.",
            stacklevel=1,
        )
        return False
    return True
