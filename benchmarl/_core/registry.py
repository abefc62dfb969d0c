"""Name-to-class tables that tell listeners about new entries."""

from collections.abc import Callable
from typing import Any, TypeVar

from benchmarl._core.names import unknown_name

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    """A dict whose listeners hear of each entry, so that Hydra schemas follow plain updates."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind
        self._listeners: list[Callable[[str, Entry], None]] = []

    def __setitem__(self, name: str, entry: Entry) -> None:
        super().__setitem__(name, entry)
        for listener in self._listeners:
            listener(name, entry)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def update(self, *args: Any, **kwargs: Entry) -> None:
        for name, entry in dict(*args, **kwargs).items():
            self[name] = entry

    def setdefault(self, name: str, entry: Entry, /) -> Entry:
        if name not in self:
            self[name] = entry
        return self[name]

    def listen(self, listener: Callable[[str, Entry], None]) -> None:
        """Call `listener` for every entry, present and future."""
        self._listeners.append(listener)
        for name, entry in self.items():
            listener(name, entry)

    def lookup(self, name: str) -> Entry:
        if not isinstance(name, str) or name not in self:
            raise unknown_name(self._kind, name, self)
        return self[name]
