"""Less overhead for each of VMAS's own tensor operations."""

import contextlib
from collections.abc import Iterator

import torch

_MOST_ENVS_FOR_ONE_THREAD = 256


@contextlib.contextmanager
def lean_dispatch(num_envs: int, *, may_record: bool = False) -> Iterator[None]:
    """A VMAS step is over a thousand tiny operations, so their overhead is most of its cost."""
    # Saves what inference mode does, whose tensors callbacks could not edit.
    skip_autograd = getattr(torch._C, "_AutoDispatchBelowADInplaceOrView", None)
    with contextlib.ExitStack() as stack:
        # A recording needs that layer, which splits composite operators into those that it knows.
        if skip_autograd is not None and not (may_record or torch.is_grad_enabled()):
            stack.enter_context(skip_autograd())
        if num_envs <= _MOST_ENVS_FOR_ONE_THREAD:  # waking other threads costs more than they save
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield
