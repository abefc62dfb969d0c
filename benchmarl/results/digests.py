"""What ``config.yaml`` cannot hold still tells runs apart, as a digest among their settings."""

from collections.abc import Sequence
from operator import attrgetter

from benchmarl.results.notes import Notes
from benchmarl.results.origins import WARM_START
from benchmarl.results.reader import Run
from benchmarl.results.variants import grouped

_DIGITS = 6


def add_fingerprints(runs: Sequence[Run], notes: Notes) -> None:
    """A grid's digests of callbacks, arrays and functions, where they differ."""
    digests = {
        run: one for run in runs if isinstance(one := run.grid_record.get("fingerprints"), dict)
    }
    for key in sorted({str(key) for one in digests.values() for key in one}):
        owner = "task" if key.startswith("task.") else "algorithm"
        for name, same in grouped(digests, attrgetter(owner)).items():
            values = {run: str(digests[run].get(key, "none"))[:_DIGITS] for run in same}
            by_task = grouped(same, attrgetter("task")).values()
            if any(len({values[run] for run in part}) > 1 for part in by_task):
                notes.add(
                    "A grid launched these with different callbacks, arrays or functions, so they "
                    "are kept apart. If that changed no result, add --accept-code:",
                    f"{name} ({key})",
                )
                for run, value in values.items():
                    (run.settings or {})[key if "." in key else f"{owner}.{key}"] = value


def add_warm_starts(runs: Sequence[Run], notes: Notes) -> None:
    """The weights that runs started from, where one path held several."""
    started = {run: run.settings for run in runs if run.settings and WARM_START in run.origins}
    keys = (WARM_START, f"{WARM_START}_policy")
    for (path, _), same in grouped(started, lambda run: (*map(started[run].get, keys),)).items():
        if len({run.origins[WARM_START] for run in same}) > 1:
            notes.add("These paths held different weights when runs started from them:", path)
            for run in same:
                started[run][WARM_START] = f"{path} at {run.origins[WARM_START]}"
