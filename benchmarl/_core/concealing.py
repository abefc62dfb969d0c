"""Taking a task's secrets out of a simulator's saved state, and putting today's back."""

from collections.abc import Mapping
from typing import TypeVar, cast

from benchmarl._core.environment_text import FromEnvironment, texts_in
from benchmarl._core.secrets import masked

State = TypeVar("State")

_SHORTEST = 6  # a shorter one would be found in innocent words


def concealed(state: State, task_config: Mapping[str, object]) -> State:
    """A scenario keeps its settings as attributes, under any name and inside other text."""
    secrets = _secrets(task_config).items()
    return _replaced(state, {text: mark for mark, text in secrets if len(text) >= _SHORTEST})


def revealed(state: State, task_config: Mapping[str, object]) -> State:
    return _replaced(state, _secrets(task_config))


def _secrets(config: Mapping[str, object]) -> dict[str, str]:
    """By the mark that stands for each, the longest first."""
    shown = dict(texts_in(masked(config)))
    found = {
        f"<secret task.{key}>": str(text)
        for key, text in texts_in(config)
        if isinstance(text, FromEnvironment) or shown.get(key) != text
    }
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def _replaced(node: State, texts: Mapping[str, str]) -> State:
    if not texts:
        return node
    result: object = node
    if isinstance(node, str):
        text = str(node)
        for old, new in texts.items():
            text = text.replace(old, new)
        result = text
    elif isinstance(node, dict) and type(node) is dict:
        result = {key: _replaced(one, texts) for key, one in node.items()}
    elif isinstance(node, list | tuple) and type(node) in (list, tuple):
        items = [_replaced(one, texts) for one in node]
        result = items if isinstance(node, list) else tuple(items)
    return cast(State, result)
