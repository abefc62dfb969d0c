"""Refusing methods that their author expects to be called, and that never would be."""

import difflib
from collections.abc import Sequence

from benchmarl.errors import UsageError
from benchmarl.experiment.callback import Callback

# The private methods of BenchMARL's Experiment, and what does their job here.
_BENCHMARLS = {
    **dict.fromkeys(
        (
            *("_setup", "_perform_checks", "_set_action_type", "_setup_name", "_setup_task"),
            *("_setup_algorithm", "_setup_collector", "_setup_logger"),
        ),
        "a callback's on_setup",
    ),
    "_collection_loop": "a callback's on_batch_collected and on_train_end",
    "_optimizer_loop": "a callback's on_train_step, or an algorithm's process_loss_vals",
    "_grad_clip": "experiment.clip_grad_norm and clip_grad_val",
    "_get_excluded_keys": "algorithm.critic_sees_all_groups",
    "_evaluation_loop": "a callback's on_evaluation_end",
    "_save_experiment": "a callback's on_state_dict",
    "_load_experiment": "a callback's on_load_state_dict",
}
_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


def check_overrides(experiment: object, callbacks: Sequence[Callback]) -> None:
    for name, instead in _BENCHMARLS.items():
        if hasattr(experiment, name):
            raise UsageError(
                f"{type(experiment).__name__} defines {name}, a private method of BenchMARL's "
                f"that is never called here. Use {instead}, or rename it if you call it yourself."
            )
    for callback in callbacks:
        for name in dir(callback):
            is_other = name.startswith("on_") and name not in _HOOKS
            meant = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=0.9) if is_other else []
            if meant and getattr(type(callback), meant[0], None) is getattr(Callback, meant[0]):
                raise UsageError(
                    f"{type(callback).__name__}.{name} is no hook, and would never be called. "
                    f"Did you mean {meant[0]}?"
                )
