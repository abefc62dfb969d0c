"""Train from the command line: ``python -m benchmarl.run algorithm=mappo task=vmas/balance``."""

from benchmarl.cli import main
from benchmarl.cli.train import hydra_experiment

__all__ = ["hydra_experiment"]

if __name__ == "__main__":
    main()
