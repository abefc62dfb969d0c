"""Reports are shared, so what they write names no absolute path of this machine."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarl.results.notes import printable

_START = r"""(?<![^\s(\[{=,;:'"@])(?:file://|sqlite:///)?(?:/(?![/\s])|[A-Za-z]:[\\/]|\\\\)"""
_IN_A_SENTENCE = re.compile(_START + r"""[^\s,;:()\[\]{}'"]*""")
# A setting's value has no prose around it, so a path there may hold spaces.
_IN_A_VALUE = re.compile(_START + r"(?:(?! until | then )[^,:\[\]{}])*[^\s,:\[\]{}]")
_SEPARATOR = re.compile(r"[\\/]+")


def without_paths(text: str) -> str:
    """Each absolute path keeps only its last name."""
    return _IN_A_SENTENCE.sub(lambda path: _end(path[0], 1), text)


class Shortener:
    """Like `without_paths`, but a path below one of the `folders` keeps all from that folder on."""

    def __init__(self, folders: Sequence[Path]) -> None:
        places = [one if one.is_dir() else one.parent for one in folders]
        roots = {one for place in places for one in (place, place.resolve()) if one.is_absolute()}
        self._ends = _shortest_ends(printable(root) for root in roots if root.name)
        longest_first = sorted(map(re.escape, self._ends), key=len, reverse=True)
        self._roots = re.compile(rf"(?<![\w./])(?:{'|'.join(longest_first) or '(?!)'})(?![\w.-])")

    def __call__(self, text: str) -> str:
        return without_paths(self._roots.sub(lambda root: self._ends[root[0]], text))


def shorten_settings(given: Iterable[dict[str, str] | None]) -> None:
    """Before lines and tasks are named after them. Paths that differ stay different."""
    records = [one for one in given if one]
    values = {value for record in records for value in record.values()}
    ends = _shortest_ends(path for value in values for path in _IN_A_VALUE.findall(value))
    short = {value: _IN_A_VALUE.sub(lambda path: ends[path[0]], value) for value in values}
    for record in records:
        record.update({key: short.get(value, value) for key, value in record.items()})


def _shortest_ends(paths: Iterable[str]) -> dict[str, str]:
    ends, left, parts = {}, set(paths), 1
    while left:
        by_end: dict[str, list[str]] = {}
        for path in left:
            by_end.setdefault(_end(path, parts), []).append(path)
        for end, same in by_end.items():
            if len({_end(path, len(path)) for path in same}) == 1:
                ends.update(dict.fromkeys(same, end))
        left, parts = left - ends.keys(), parts + 1
    return ends


def _end(path: str, parts: int) -> str:
    return "/".join(["...", *[one for one in _SEPARATOR.split(path) if one][-parts:]])
