"""Where an evaluation goes that does not measure what the training's evaluations did."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from benchmarl._core.files import replace_text
from benchmarl._core.migrations import Plain
from benchmarl._core.yaml_files import to_yaml

_FORMAT_VERSION = 1


def side_folder(run_folder: Path, frames: int, changes: Mapping[str, Plain]) -> Path:
    """One for each policy and set of changes, which its ``changes.yaml`` lists."""
    text = to_yaml({"format_version": _FORMAT_VERSION, "frames": frames, "changes": dict(changes)})
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    folder = run_folder / "evaluations" / f"{frames}_{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    replace_text(folder / "changes.yaml", text)
    return folder
