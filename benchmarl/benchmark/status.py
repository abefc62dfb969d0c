"""What became of each run."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from benchmarl._core.secrets import redacted
from benchmarl._core.tables import table

__all__ = ["RunStatus"]

State = Literal["finished", "skipped", "diverged", "impossible", "failed", "stopped", "pending"]


@dataclasses.dataclass(kw_only=True)
class RunStatus:
    """One run of a launch. A ``skipped`` one had finished before.

    A ``diverged`` one met a NaN or an infinity, in this launch or an earlier one. It has no score.
    """

    label: str
    task: str
    seed: int
    state: State = "pending"
    score: float | None = None
    folder: Path | None = None
    log: Path | None = None
    detail: str = ""

    @property
    def ok(self) -> bool:
        """Whether nothing is left to do for it."""
        return self.state in ("finished", "skipped", "diverged", "impossible")


def one_line(text: object) -> str:
    """Whatever a simulator puts into an error stays text in a table, and shows no secret."""
    words = redacted(str(text)).split()
    return "".join(one if one.isprintable() else "?" for one in " ".join(words))


def status_table(statuses: Sequence[RunStatus]) -> str:
    rows: list[Sequence[object]] = [("label", "task", "seed", "status", "score", "")]
    for one in statuses:
        score = "" if one.score is None else f"{one.score:.4g}"
        if one.ok and score == "nan":
            score = "by side"  # the report gives each group's return
        log = f" See {one.log}" if one.state == "failed" and one.log else ""
        rows.append((one.label, one.task, one.seed, one.state, score, one_line(one.detail + log)))
    counts = collections.Counter(one.state for one in statuses)
    return f"{table(rows)}\n\n{', '.join(f'{count} {state}' for state, count in counts.items())}."
