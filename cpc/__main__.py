"""Lets `python -m cpc` stand for the `cpc` command."""

import sys

from cpc.cli import main

if __name__ == "__main__":
    sys.exit(main())
