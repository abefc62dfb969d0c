"""Hydra writes its arguments and configs to files and logs, so it gets a variable for a secret."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString

from benchmarl._core.interpolation import TYPED_SECRET
from benchmarl._core.secrets import MASK, inner_key, item_keys, masked_value
from benchmarl.cli.arguments import parse_overrides
from benchmarl.errors import UsageError

Node = TypeVar("Node")


def without_secrets(node: Node, place: str, key: object = "") -> Node:
    """`place` names the variables, so that a launcher's worker comes to the same names."""
    result: object = node
    if isinstance(node, dict):
        result = {
            name: without_secrets(one, f"{place}.{name}", inner_key(key, name))
            for name, one in node.items()
        }
    elif isinstance(node, list):
        keys = item_keys(key, node)
        result = [without_secrets(one, f"{place}.{at}", keys[at]) for at, one in enumerate(node)]
    elif MASK in str(masked_value(node, key)) and node != "???" and "${" not in str(node):
        variable = TYPED_SECRET + hashlib.sha256(place.encode()).hexdigest()[:8].upper()
        os.environ[variable], text = str(node), f"${{oc.env:{variable}}}"
        result = text if isinstance(node, str) else f"${{oc.decode:{text}}}"
    return cast(Node, result)


def argument_without_secrets(argument: str, position: int) -> str:
    if argument.startswith("-") or "=" not in argument:
        return argument
    try:
        (override,) = parse_overrides([argument])
    except UsageError:  # a flag's value, or one that Hydra will refuse
        return argument
    key, value = override.key_or_group, override.value()
    choices = value.list if isinstance(value, ChoiceSweep) else [value]
    given = [Override._convert_value(choice) for choice in choices]  # type: ignore[arg-type]
    hidden = without_secrets(given, f"argument {position}", key)
    if hidden == given:
        return argument
    texts = [Override._get_value_element_as_str(_quoted(one)) for one in hidden]
    return f"{argument.partition('=')[0]}={','.join(texts)}"


@contextmanager
def forgetting_secrets() -> Iterator[None]:
    before = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            if name.startswith(TYPED_SECRET):
                del os.environ[name]


def _quoted(node: Node) -> Node:
    result: object = node
    if isinstance(node, dict):
        result = {name: _quoted(one) for name, one in node.items()}
    elif isinstance(node, list):
        result = [_quoted(one) for one in node]
    elif isinstance(node, str):
        result = QuotedString(node, Quote.single)
    return cast(Node, result)
