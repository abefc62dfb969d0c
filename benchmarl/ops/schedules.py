"""Values that change with the number of frames."""


def linear_schedule(frames: int, *, start: float, end: float, horizon: int) -> float:
    """From `start` at frame 0 to `end` at frame `horizon`, and `end` from then on."""
    progress = min(frames / horizon, 1.0) if horizon > 0 else 1.0
    return start + (end - start) * progress
