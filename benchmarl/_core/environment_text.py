"""Text that ``${oc.env:NAME}`` gave: a run stores the variable's name, and reads it again."""

import functools
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Self

from benchmarl._core.secrets import (
    DIGEST,
    ENV,
    MASK,
    is_secret_name,
    is_secret_variable,
    masked_value,
)
from benchmarl.errors import CheckpointError

_VARIABLE = re.compile(r"\$\{oc\.env:([^{}]+)\}")
_HASH_ROUNDS = 100_000  # slow, since a variable with a harmless name may still hold a password


class FromEnvironment(str):
    """The text itself. Its `repr` is its `template`, which keeps it out of messages."""

    template: str
    variables: dict[str, str]

    @classmethod
    def of(cls, text: str, variables: Mapping[str, str]) -> Self:
        """`text`, which was made from the values of these variables."""
        names = {value: name for name, value in variables.items() if value}
        made = cls(text)
        made.variables, made.template = dict(variables), MASK  # if a resolver has altered them
        if all(value in text for value in names):
            values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            made.template = re.sub(values, lambda one: f"${{oc.env:{names[one[0]]}}}", text)
        return made

    def stored(self, key: object) -> dict[str, object]:
        """With a digest of what is no secret, so that runs on two maps are never pooled."""
        node = {ENV: masked_value(self.template, "")}
        if is_secret_name(key):
            return node
        public = [one for one in sorted(self.variables.items()) if not is_secret_variable(one[0])]
        return {**node, DIGEST: _digest(repr(public))} if public else node

    def __repr__(self) -> str:
        return repr(masked_value(self.template, ""))


class Withheld(str):
    """Stands in for a stored value that the user has to give again."""

    node: object  # as it was stored
    request: str

    @classmethod
    def of(cls, node: object, request: str) -> Self:
        made = cls(MASK)
        made.node, made.request = node, request
        return made


def read_again(node: Mapping[str, object], key: str, name: object, *, is_own: bool) -> str:
    """The text of a stored node today, or else a `Withheld`. It was stored under `name`.

    Whoever wrote a run chose where its values go, so only the user's own may read variables.
    """
    template = str(node[ENV])
    if MASK in template:
        return not_stored(node, key)
    argument = shlex.quote(f"{key}={template}")
    if not is_own:
        return Withheld.of(
            node,
            f"The run takes {key} from the environment, and was not made with these settings under "
            f"this account. If you trust it with your value, add {argument} to the command.",
        )
    variables = {name: os.environ.get(name, "") for name in _VARIABLE.findall(template)}
    for variable, value in variables.items():
        if not value:
            return Withheld.of(node, f"{key} is read from the variable {variable}. Set it.")
    text = FromEnvironment.of(_VARIABLE.sub(lambda one: variables[one[1]], template), variables)
    if text.stored(name).get(DIGEST) != node.get(DIGEST):
        return Withheld.of(
            node,
            f"{key} is {template}, which had another value when the run was made. "
            f"Set that again, or add {argument} to the command to change it.",
        )
    return text


def not_stored(node: object, key: str) -> Withheld:
    return Withheld.of(
        node, f"{key} is a secret, so it was not stored. Add {key}=VALUE to the command."
    )


def refuse_withheld(settings: object) -> None:
    """Ask for the first value that is missing from a config or a part of one."""
    for _, text in texts_in(settings):
        if isinstance(text, Withheld):
            raise CheckpointError(text.request)


def texts_in(node: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in configs, mappings and lists, with its dotted key."""
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, list | tuple):
        yield from texts_in(dict(enumerate(node)), key)
    elif isinstance(node, Mapping):
        for name, one in node.items():
            yield from texts_in(one, f"{key}.{name}" if key else str(name))
    elif hasattr(type(node), "_section"):  # a config
        yield from texts_in(vars(node), key)


@functools.cache
def _digest(text: str) -> str:
    content = text.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", content, b"benchmarl", _HASH_ROUNDS).hex()[:8]
