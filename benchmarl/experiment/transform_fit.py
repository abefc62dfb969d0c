"""Whether a stored policy would see an environment through the transforms that it knows."""

from collections.abc import Iterable, Mapping

import torch
from torch.nn.parameter import is_lazy

from benchmarl.errors import UsageError
from benchmarl.experiment.checkpoint import load_checkpoint
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.stored_policy import StoredPolicy

_OF_ONE_EPISODE = ("_cat_buffers_", "_maxpool_buffer_")  # CatFrames' and TimeMaxPool's


def transform_misfit(stored: StoredPolicy, now: InputTransforms, group: str) -> str | None:
    """Why the policy would act otherwise for `group`, in an environment that is still unused."""
    then = ", ".join(stored.transforms) or "no transform"
    if not stored.transforms and now.spare(group):
        return None
    if stored.transforms != now.names:
        return (
            f"it was trained behind {then}, and would act behind {', '.join(now.names) or 'none'}"
        )
    if stored.record["transform_settings"] not in (None, now.settings):
        return f"its transforms ({then}) had other arguments"
    if now.spare(group):
        return None
    fresh = [one.state_dict(keep_vars=True) for one in now.wrappers]
    saved = load_checkpoint(stored.path)
    for env in (saved["collector"]["env_state_dict"], saved["run"]["evaluator"]["env"]):
        if not _are_equal(_lasting(fresh), _lasting(env["transforms"])):
            return (
                f"its transforms ({then}) held other values, or learned from that run. "
                "The statistics of experiment.normalize_observations do stay with a policy"
            )
    return None


def check_promise(stored: StoredPolicy, promise: str | None, option: str) -> None:
    """A policy outside any run needs the user's word. `option` spells it, with {} for the value."""
    if promise not in (None, "applied", "ignored"):
        raise UsageError(f"transforms is {promise!r}, but must be 'applied' or 'ignored'.")
    if stored.transforms and promise is None:
        raise UsageError(
            f"The policy was trained behind {', '.join(stored.transforms)}, which it does not "
            f"include. Pass {option.format('applied')} and give it what comes out of them, or "
            f"{option.format('ignored')} if they change no observation or action."
        )


def _lasting(states: Iterable[Mapping[str, object]]) -> list[object]:
    return [
        value
        for state in states
        for name, value in state.items()
        if not (isinstance(value, torch.Tensor) and is_lazy(value))
        if not any(part in name for part in _OF_ONE_EPISODE)
    ]


def _are_equal(first: list[object], second: list[object]) -> bool:
    try:
        torch.testing.assert_close(first, second, rtol=0, atol=0, check_device=False)
    except (AssertionError, TypeError):
        return False
    return True
