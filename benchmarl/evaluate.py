"""The same as ``benchmarl evaluate``."""

import sys

from benchmarl.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
