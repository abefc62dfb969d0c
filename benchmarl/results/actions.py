"""Continuous and discrete actions, for which one task may pay differently."""

from collections.abc import Collection, Mapping, Sequence

from benchmarl._core.names import unknown_name
from benchmarl.results.notes import Notes
from benchmarl.results.reader import Run
from benchmarl.results.variants import grouped

# Their simulators turn either kind of action into forces, and reward what follows.
_PAY_ALIKE = ("vmas/", "pettingzoo/")

# Runs of format 1 and of BenchMARL record no kind. On these tasks it follows from their settings.
_TAKE_BOTH = ("vmas/", "toy/identity")
_DISCRETE = ("iql", "vdn", "qmix", "qplex", "qtran", "wqmix", "dcg", "mfq", "coma")
_CONTINUOUS = ("iddpg", "maddpg", "itd3", "matd3", "mad3pg")
_EITHER = ("ippo", "mappo", "happo", "ia2c", "maa2c", "isac", "masac")


def infer_actions(runs: Sequence[Run]) -> None:
    for run in runs:
        if run.actions is None and run.settings and run.task.startswith(_TAKE_BOTH):
            run.actions = _implied(run.settings)


def split_by_actions(runs: Sequence[Run], same_rewards: Collection[str], notes: Notes) -> None:
    """Extend `task` by the kind of action, unless both kinds are known to be paid alike."""
    known = {name for run in runs for name in (run.task, run.names_in_file[1])}
    for name in same_rewards:
        if name not in known:
            raise unknown_name("task", name, sorted(known))
    for task, same in grouped(runs, lambda run: run.task).items():
        pays_alike = task.startswith(_PAY_ALIKE) or {task, same[0].names_in_file[1]} & {
            *same_rewards
        }
        if len({run.actions for run in same} - {None}) > 1 and not pays_alike:
            notes.add(
                "These tasks may pay continuous and discrete actions differently, so each kind "
                "counts as its own task. If they pay alike, add --same-rewards TASK:",
                task,
            )
            for run in same:
                run.task = f"{task} ({run.actions or 'unknown'} actions)"


def _implied(settings: Mapping[str, str]) -> str | None:
    algorithm = settings.get("algorithm")
    if algorithm in _EITHER:
        prefers = settings.get("experiment.prefer_continuous_actions", "")
        return {"true": "continuous", "false": "discrete"}.get(prefers)
    if algorithm in _CONTINUOUS:
        return "continuous"
    return "discrete" if algorithm in _DISCRETE else None
