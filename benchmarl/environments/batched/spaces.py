"""Reading Gymnasium's spaces without importing it."""

from collections.abc import Iterator, Mapping
from typing import Any

from benchmarl.errors import UsageError

Key = tuple[str, ...]
Path = tuple[Any, ...]  # the keys and indices that lead into a nested value

MASK = "action_mask"
MOST_CHOICES = 10_000_000  # each is an input or an output of a network
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple", "Sequence")


def kind_of(space: Any) -> str:
    """The name of the standard space that this one is or derives from."""
    if type(space) in (dict, list, tuple):
        return "Dict" if isinstance(space, dict) else "Tuple"
    names = [cls.__name__ for cls in type(space).__mro__]
    return next((name for name in names if name in _KINDS), names[0])


def is_nested(space: Any) -> bool:
    return kind_of(space) in ("Dict", "Tuple")


def parts_of(space: Any) -> dict[Any, Any]:
    """The members of a Dict by name, or of a Tuple by index."""
    parts = getattr(space, "spaces", space)
    return dict(parts) if isinstance(parts, Mapping) else dict(enumerate(parts))


def leaves_of(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not is_nested(space):
        yield path, space
        return
    for name, part in parts_of(space).items():
        yield from leaves_of(part, (*path, name))


def follow(value: Any, path: Path) -> Any:
    for name in path:
        value = value[name]
    return value


def field_name(root: str, path: Path) -> str:
    return "/".join([root, *map(str, path)])


def check_choices(field: str, count: int) -> None:
    if not 1 <= count <= MOST_CHOICES:
        raise UsageError(f"{field} has {count:,} values, but must have 1 to {MOST_CHOICES:,}.")


def members_of(space: Any, value: Any) -> list[Any]:
    """The members of a Sequence's value, which may come stacked leaf by leaf."""

    def unstack(part: Any, stacked: Any) -> list[Any]:
        if not is_nested(part):
            return list(stacked)
        columns = {name: unstack(one, stacked[name]) for name, one in parts_of(part).items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    return unstack(space.feature_space, value) if getattr(space, "stack", False) else list(value)
