"""Retrain an architecture: python scripts/retrain.py architecture=FILE [KEY=VALUE ...]"""

import sys

from evo_nas.cli import main

if __name__ == "__main__":
    main(["retrain", *sys.argv[1:]])
