"""Which stored settings may read environment variables: those that this account has run.

A run could name any variable, and send its value to an address of its author's choice. Nothing
inside a run can vouch for it, so the record is an empty file in the user's cache.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from benchmarl._core.cache import cache_folder
from benchmarl._core.yaml_files import to_yaml


def record_as_own(stored: object) -> None:
    with contextlib.suppress(OSError):  # the run then asks for its variables when it is opened
        _record(stored).parent.mkdir(parents=True, exist_ok=True)
        _record(stored).touch()


def is_own(stored: object) -> bool:
    return os.path.exists(_record(stored))  # noqa: PTH110 (false where the folder is unreadable)


def _record(stored: object) -> Path:
    return cache_folder() / "own_settings" / hashlib.sha256(to_yaml(stored).encode()).hexdigest()
