"""A short text that stands for a value which cannot be stored, such as an array or a lambda."""

import functools
import hashlib
import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from benchmarl._core.secrets import masked_value
from benchmarl.experiment import Callback

_DEEPEST = 10
_DEEPEST_OBJECT = 2  # further out lie things such as every logger of the process


def digest(value: Any) -> str:
    return hashlib.sha256(repr(_essence(value)).encode()).hexdigest()[:16]


def _essence(value: Any, depth: int = _DEEPEST, objects: int = _DEEPEST_OBJECT) -> Any:
    """Plain data that is equal for equal values in any process: no addresses, no line numbers."""
    inner = functools.partial(_essence, depth=depth - 1, objects=objects)
    if isinstance(value, type | types.ModuleType):
        return value.__name__
    if depth <= 0:
        return type(value).__name__
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return value.shape, inner(value.tolist()) if value.dtype == object else value.tobytes()
    if isinstance(value, torch.nn.Module):
        return repr(value), inner(value.state_dict())
    if isinstance(value, Mapping):
        return sorted(
            repr((inner(key), inner(masked_value(one, key)))) for key, one in value.items()
        )
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(one)) for one in value)
    if isinstance(value, list | tuple):
        return [inner(one) for one in value]
    if isinstance(value, functools.partial):
        return inner(value.func), inner(value.args), inner(value.keywords)
    if isinstance(value, types.MethodType):
        return value.__name__, inner(value.__self__)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, types.FunctionType):
        code = value.__code__
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        named = (value.__globals__.get(name) for name in code.co_names)
        numbers = [one for one in named if isinstance(one, int | float | str)]
        defaults = [value.__defaults__, *(value.__kwdefaults__ or {}).items()]
        return inner(code), inner(captured), inner([*defaults, *numbers])
    public = {
        name: one
        for name, one in getattr(value, "__dict__", {}).items()
        if not name.startswith("_") and name != "experiment"
    }
    if isinstance(value, Callback) and (hidden := _hidden_arguments(value, public.values())):
        public["_arguments"] = hidden
    if public:
        return type(value).__name__, objects and inner(public, objects=objects - 1)
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


def _hidden_arguments(callback: Callback, public: Collection[object]) -> dict[object, object]:
    """Those that no public attribute holds, by the names of their parameters."""
    names = dict(enumerate(list(inspect.signature(type(callback).__init__).parameters)[1:]))
    return {
        names.get(key, key) if isinstance(key, int) else key: given
        for key, given in callback._arguments.items()
        if not any(type(one) is type(given) and one == given for one in public)
    }
