"""Where Hydra looks for configs, and how it reads users' files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from benchmarl._core.defaults_lists import config_folders
from benchmarl._core.interpolation import described
from benchmarl._core.yaml_files import read_yaml
from benchmarl.cli.preset_layers import stand_in
from benchmarl.cli.typed_secrets import forgetting_secrets, without_secrets
from benchmarl.errors import UsageError

PACKAGED = "pkg://benchmarl.conf"
_HEADER_BYTES = 512
_USUAL_GROUPS = ("experiment", "algorithm", "task", "model", "model@critic_model", "preset")
_DETAILS_GROUP = "optional preset_details"

_folders: list[str] = []


class _UserFolders(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        listed = {entry.path for entry in search_path.get_path()}
        for folder in _folders:
            if folder not in listed:
                search_path.append("benchmarl", folder)


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads files as ``get_from_yaml`` does. Hydra accepts a replacement only under this name."""

    def is_config(self, config_path: str) -> bool:
        name = self._normalize_file_name(config_path)
        return super().is_config(config_path) or stand_in(Path(self.path), name) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        name = self._normalize_file_name(config_path)
        if (path := Path(self.path) / name).exists():
            document = _with_presets(read_yaml(path))
            header = path.read_bytes()[:_HEADER_BYTES].decode("utf-8-sig", errors="ignore")
        elif (values := stand_in(Path(self.path), name)) is not None:
            document, header = values, "# @package _global_"
        else:
            return super().load_config(config_path)
        if config_path.startswith("experiment/") and "@package" not in header:
            document.setdefault("defaults", ["/experiment/experiment_config@_here_", "_self_"])
        try:
            config = OmegaConf.create(without_secrets(document, config_path))
        except OmegaConfBaseException as error:
            raise UsageError(f"{path}: {described(error)}") from error
        where = f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, where, config, self._get_header_dict(header))


def _with_presets(document: dict[str, Any]) -> dict[str, Any]:
    """Let ``preset=NAME`` work with a root config that lists only the five usual entries."""
    entries = document.get("defaults")
    if not isinstance(entries, list):
        return document
    groups = [next(iter(entry), None) if isinstance(entry, dict) else entry for entry in entries]
    if "algorithm" in groups and "task" in groups and _DETAILS_GROUP not in groups:
        position = 1 + max(index for index, group in enumerate(groups) if group in _USUAL_GROUPS)
        preset = [] if "preset" in groups else [{"preset": None}]
        entries[position:position] = [*preset, {_DETAILS_GROUP: "for_${preset}"}]
    return document


@contextmanager
def searching() -> Iterator[None]:
    """Add the user's folders and the packaged tree to the search path of any root config."""
    Plugins.instance().register(_UserFolders)
    sources = SourcesRegistry.instance().types
    usual, sources["file"] = sources["file"], FileConfigSource
    _folders[:] = dict.fromkeys(
        [*(f"file://{one.resolve()}" for one in config_folders()), PACKAGED]
    )
    try:
        with forgetting_secrets():
            yield
    finally:
        sources["file"] = usual
        _folders.clear()
