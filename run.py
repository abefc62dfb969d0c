"""The command line, from a clone. Configs in the `conf` folder beside this file are found too."""

from pathlib import Path

from benchmarl.cli import main

if __name__ == "__main__":
    main(config_folder=Path(__file__).parent / "conf")
