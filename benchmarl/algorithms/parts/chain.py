"""Modules in a row."""

from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictSequential


class Chain(TensorDictSequential):
    """Skips `TensorDictSequential`'s bookkeeping for the usual call, with one tensordict."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        is_usual = len(args) == 1 and not kwargs and isinstance(args[0], TensorDictBase)
        if not is_usual or self._select_before_return:
            return super().forward(*args, **kwargs)
        (data,) = args
        for module in self.module:
            data = module(data)
        return data
