"""A preset's details are filed by packaged names. These stand in for those of a user's files."""

import re
from pathlib import Path

from benchmarl._core.defaults_lists import PACKAGED, Values, merged, own_part
from benchmarl._core.interpolation import as_written
from benchmarl._core.yaml_files import read_settings, read_yaml

_OF_A_CHOICE = re.compile(r"preset_details/([^/]+)/(algorithm|experiment)/(.+)\.yaml")
_OF_A_PRESET = re.compile(r"preset_details/for_([^/]+)\.yaml")


def stand_in(folder: Path, name: str) -> Values | None:
    """For the missing config `name`: what the packaged choice would get, then the user's values."""
    if found := _OF_A_CHOICE.fullmatch(name):
        preset, group, choice = found.groups()
    elif found := _OF_A_PRESET.fullmatch(name):
        preset, group, choice = None, "preset", found[1]
    else:
        return None
    own = folder / group / f"{choice}.yaml"
    if not own.is_file() or (PACKAGED / group / own.name).exists():
        return None
    values, bases = own_part(own, read_yaml, group)
    if preset is None:
        lists = [PACKAGED / "preset_details" / f"for_{base}.yaml" for base in bases]
        entries = [
            entry for path in lists if path.is_file() for entry in read_yaml(path)["defaults"]
        ]
        return {"defaults": [*entries, "_self_"], **values} if entries else None
    details: Values = {}
    for base in bases:
        path = PACKAGED / "preset_details" / preset / group / f"{base}.yaml"
        details = merged(details, as_written(read_settings(path)) if path.is_file() else {})
    return merged(details, {group: values})
