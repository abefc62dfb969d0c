"""Turning a simulator's objection to its settings into one line."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarl.errors import UsageError


@contextlib.contextmanager
def refusing(task: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Build a simulator inside this. They object with assertions, or by failing on a value."""
    try:
        yield
    except UsageError:
        raise
    except (AssertionError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split()) or "one of them is out of its range"
        raise UsageError(f"{task} refuses its settings {dict(settings)}: {reason}") from error
