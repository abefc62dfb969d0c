"""The same as ``benchmarl resume``."""

import sys

from benchmarl.cli import main

if __name__ == "__main__":
    main(["resume", *sys.argv[1:]])
