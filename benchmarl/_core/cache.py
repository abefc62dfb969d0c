"""Where the library keeps what belongs to the user and to no run."""

import os
from pathlib import Path

CACHE_VARIABLE = "BENCHMARL_CACHE_DIR"


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser()
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(usual, "benchmarl")
