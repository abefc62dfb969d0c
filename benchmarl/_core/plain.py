"""State as tensors, numbers, text and their containers: what loads without unpickling code."""

import collections
import io
import warnings
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from benchmarl._core.environment_text import FromEnvironment

_TAG = "__benchmarl__"
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_TORCH_VALUES = (torch.Size, torch.device, torch.dtype)


def to_plain(value: Any, where: str = "state") -> Any:
    """Tag what `from_plain` can rebuild and drop the rest with a warning. Copies no tensor."""
    kind = type(value)
    if kind in _SCALARS or kind in _TORCH_VALUES or kind in (torch.Tensor, torch.nn.Parameter):
        return value
    if isinstance(value, FromEnvironment):
        return str(value)
    if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
        return value.as_subclass(torch.Tensor)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        data = torch.from_numpy(np.array(value, order="C"))
        return {_TAG: "array" if isinstance(value, np.ndarray) else "scalar", "data": data}
    if isinstance(value, TensorDictBase):
        data = to_plain(dict(value.items()), where)
        return {_TAG: "tensordict", "data": data, "batch_size": list(value.batch_size)}
    if isinstance(value, PurePath):
        return {_TAG: "path", "data": str(value)}
    if isinstance(value, collections.deque):
        return {_TAG: "deque", "data": to_plain(list(value), where), "maxlen": value.maxlen}
    if kind in (set, frozenset):
        return {_TAG: kind.__name__, "data": to_plain(list(value), where)}
    if isinstance(value, dict):
        return _mapping_to_plain(value, where)
    if isinstance(value, list | tuple):
        items = [to_plain(item, f"{where}[{index}]") for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if kind in torch.serialization.get_safe_globals():
        return value
    warnings.warn(
        f"{where} is a {kind.__name__}, which cannot be loaded without unpickling code, so it is "
        "saved as None. Store tensors, arrays, numbers and text, or the object's state_dict().",
        stacklevel=2,
    )
    return None


def from_plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(from_plain(item) for item in value)
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return _with_metadata(value, {key: from_plain(item) for key, item in value.items()})
    data = from_plain(value["data"])
    match value[_TAG]:
        case "array":
            return data.cpu().numpy().copy()
        case "scalar":
            return data.cpu().numpy()[()]
        case "tensordict":
            return TensorDict(data, batch_size=value["batch_size"])
        case "deque":
            return collections.deque(data, value["maxlen"])
    return {"path": Path, "set": set, "frozenset": frozenset, "pairs": dict}[value[_TAG]](data)


def copied_to(state: Any, device: torch.device | str | None) -> Any:
    """A copy on a device. Unlike with ``Tensor.to``, views still share memory."""
    file = io.BytesIO()
    torch.save(to_plain(state), file)
    file.seek(0)
    return from_plain(torch.load(file, device, weights_only=True))


def _mapping_to_plain(mapping: dict[Any, Any], where: str) -> Any:
    if not all(type(key) in _SCALARS for key in mapping):
        return {_TAG: "pairs", "data": to_plain(list(mapping.items()), where)}
    items = {key: to_plain(item, f"{where}[{key!r}]") for key, item in mapping.items()}
    return _with_metadata(mapping, items)


def _with_metadata(original: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """Module and tensordict states carry what they need for loading in an attribute."""
    if not hasattr(original, "_metadata"):
        return items
    ordered: Any = collections.OrderedDict(items)
    ordered._metadata = original._metadata
    return ordered
