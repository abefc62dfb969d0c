"""``key=value`` arguments, in Hydra's syntax."""

import dataclasses
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from benchmarl.cli.hydra_errors import unreadable_argument
from benchmarl.errors import UsageError


def parse_overrides(arguments: Iterable[str]) -> list[Override]:
    """A key may hold any text, such as a task's or a label's name, which Hydra would refuse."""
    parser, overrides = OverridesParser.create(), []
    for argument in arguments:
        written, equals, value = argument.partition("=")
        key = written.lstrip("+~")
        if not key or key != key.strip() or not (equals or written.startswith("~")):
            raise unreadable_argument(argument)
        try:
            (override,) = parser.parse_overrides([f"{written.removesuffix(key)}key{equals}{value}"])
        except HydraException as error:
            raise unreadable_argument(argument) from error
        overrides.append(dataclasses.replace(override, key_or_group=key, input_line=argument))
    return overrides


def single_values(arguments: Iterable[str]) -> dict[str, object]:
    values: dict[str, object] = {}
    for override in parse_overrides(arguments):
        if override.is_sweep_override() or override.is_delete():
            raise UsageError(f"{override.input_line} must give one value, without commas.")
        values[override.key_or_group] = override.value()
    return values
