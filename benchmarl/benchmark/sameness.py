"""Whether a stored run was made with the settings that are asked for now."""

import dataclasses
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarl._core.history import BUDGETS
from benchmarl._core.incidental import INCIDENTAL
from benchmarl._core.names import dotted_path
from benchmarl._core.secrets import masked
from benchmarl._core.settings import Settings, default_values, field_values
from benchmarl.benchmark.cell import Cell
from benchmarl.benchmark.digest import digest
from benchmarl.environments.registry import defaults_of
from benchmarl.experiment import Callback
from benchmarl.experiment.config_coding import encode, is_unstored
from benchmarl.experiment.run_config import RunSettings


@dataclasses.dataclass(frozen=True)
class Change:
    key: str
    then: Any = None
    now: Any = None
    is_code: bool = False
    until_frame: int | None = None  # set if a resume has since given it the cell's value

    @property
    def raises_the_budget(self) -> bool:
        are_counts = type(self.then) is int and type(self.now) is int
        return self.key in BUDGETS and are_counts and self.now > self.then

    def __str__(self) -> str:
        then, now = masked(self.then, self.key), masked(self.now, self.key)
        if self.until_frame is not None:
            return f"{self.key} was {then!r:.60} until frame {self.until_frame:,}"
        if then == now:
            return f"{self.key} changed"
        return f"{self.key} was {then!r:.60} and is now {now!r:.60}"


def changes(stored: Mapping[str, Any], settings: RunSettings) -> list[Change]:
    """A setting that `stored` lacks came with a later release, and stood at its default."""
    task, then = settings.task, dict(stored["task"])
    found = [*_compare({"$class": then.pop("$task")}, type(task), "task")]
    del then["$name"]
    then = {**encode({key: defaults_of(task).get(key) for key in task.config}), **then}
    found += _compare(then, task.config, "task")
    for section, config in _sections(settings).items():
        found += _compare(stored[section], config, section)
    return [change for change in found if change.key not in INCIDENTAL]


def fingerprints(settings: RunSettings, callbacks: Sequence[Callback]) -> dict[str, str]:
    """A digest of each value that ``config.yaml`` cannot hold, such as an array or a lambda."""
    return {key: digest(value) for key, value in _all_unstored(settings, callbacks).items()}


def changed_fingerprints(then: Mapping[str, str], cell: Cell) -> list[Change]:
    values = _all_unstored(cell.settings, cell.callbacks)
    now = {key: digest(value) for key, value in values.items()}
    return [
        Change(key, is_code=key in then and isinstance(values.get(key), types.FunctionType))
        for key in {**then, **now}
        if then.get(key) != now.get(key)
    ]


def signature(cell: Cell) -> str:
    """Equal for two cells that would take each other's runs."""
    described, used = cell.settings.describe(), ("task", *_sections(cell.settings))
    settings = {
        key: masked(value, key)
        for section in used
        for name, value in described[section].items()
        if (key := f"{section}.{name}") not in INCIDENTAL
    }
    return digest([settings, fingerprints(cell.settings, cell.callbacks), cell.code])


def _all_unstored(settings: RunSettings, callbacks: Sequence[Callback]) -> dict[str, object]:
    found: dict[str, object] = {"callbacks": list(callbacks)} if callbacks else {}
    for section, config in {"task": settings.task.config, **_sections(settings)}.items():
        found.update(_unstored(config, section))
    return found


def _sections(settings: RunSettings) -> dict[str, Settings]:
    sections = {
        "algorithm": settings.algorithm_config,
        "model": settings.model_config,
        "experiment": settings.config,
    }
    if settings.algorithm_config.has_critic():
        sections["critic_model"] = settings.critic_model_config
    return sections


def _compare(then: Any, now: Any, key: str) -> Iterator[Change]:
    then = then.get("$tuple", then) if isinstance(then, dict) else then
    if masked(then, key) == masked(encode(now), key):
        return
    if isinstance(now, Settings) and isinstance(then, dict) and "$config" in then:
        if _short(then["$config"]) != _short(dotted_path(type(now))):
            yield Change(key, then["$config"], dotted_path(type(now)))
            return
        then = {**encode(default_values(type(now))), **then}
        for name, value in field_values(now).items():
            yield from _compare(then.get(name), value, f"{key}.{name}")
    elif isinstance(now, Mapping) and isinstance(then, dict) and not is_unstored(then):
        before, after = ({str(name): one for name, one in side.items()} for side in (then, now))
        for name in {**before, **after}:
            if name in before and name in after:
                yield from _compare(before[name], after[name], f"{key}.{name}")
            else:
                yield Change(f"{key}.{name}", before.get(name), encode(after.get(name)))
    elif isinstance(now, list | tuple) and isinstance(then, list) and len(then) == len(now):
        inside = (_compare(*pair, key) for pair in zip(then, now, strict=True))
        for change in (change for found in inside for change in found):
            yield Change(key, then, encode(now)) if change.key == key else change
            return
    elif isinstance(now, type) and isinstance(then, dict) and "$class" in then:
        if _short(then["$class"]) != _short(dotted_path(now)):
            yield Change(key, then["$class"], dotted_path(now))
    elif isinstance(now, str) and then == now:
        return  # format 1 stored an environment variable's value
    elif repr(then) != repr(now):  # a NaN differs from itself
        yield Change(key, then, encode(now))


def _short(path: str) -> tuple[str, str]:
    """Moving a class within its package changes nothing."""
    return path.partition(".")[0], path.rpartition(".")[2]


def _unstored(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if key in INCIDENTAL:
        return
    if isinstance(value, Settings):
        value = field_values(value)
    if is_unstored(encode(value)):
        yield key, value
    elif isinstance(value, Mapping | list | tuple):
        for name, one in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _unstored(one, f"{key}.{name}")
