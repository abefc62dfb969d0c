"""The packaged YAML tree. Hydra finds it as ``pkg://benchmarl/conf``."""

from pathlib import Path

CONF_FOLDER = Path(__file__).parent
