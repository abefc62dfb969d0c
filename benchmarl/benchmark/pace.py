"""Telling a run that hangs from one that is slow."""

import time

_LONGEST_TICK = 5.0  # a longer gap between two looks means that this process was suspended too
_LEAST_SECONDS_TO_SAVE = 15.0
_ITERATIONS_TO_SAVE = 3
_ITERATIONS_TO_HANG = 30  # the closing evaluation alone can take ten


class Pace:
    """Follows a run's frame count. It must be told often."""

    def __init__(self, hang_minutes: float) -> None:
        self._least = hang_minutes * 60
        self._frames: int | None = None
        self._looked = time.monotonic()
        self._longest = 0.0
        self.seconds_idle = 0.0

    def note(self, frames: int | None) -> None:
        """`frames` is None until the run is built."""
        now = time.monotonic()
        self.seconds_idle += min(now - self._looked, _LONGEST_TICK)
        self._looked = now
        if frames != self._frames:
            if self._frames is not None:
                self._longest = max(self._longest, self.seconds_idle)
            self._frames, self.seconds_idle = frames, 0.0

    @property
    def hangs(self) -> bool:
        limit = max(self._least, _ITERATIONS_TO_HANG * self._longest)
        return self._least > 0 and self.seconds_idle > limit

    @property
    def seconds_to_save(self) -> float:
        """How long it may take to end its iteration, once it is asked to stop."""
        return max(_LEAST_SECONDS_TO_SAVE, _ITERATIONS_TO_SAVE * self._longest)
