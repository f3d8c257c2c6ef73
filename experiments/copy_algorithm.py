"""Copies an algorithm's file, for you to edit."""

import argparse
import shutil
import sys
from pathlib import Path

from jaxcade.launch.command import ALGORITHMS, stock_algorithms


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade copy", description=__doc__)
    parser.add_argument("algorithm", type=str.lower, choices=stock_algorithms())
    parser.add_argument("file", type=Path, help="a new file, such as mine.py")
    arguments = parser.parse_args()
    path = arguments.file.expanduser()
    path = path.with_name(path.name.removesuffix(".py") + ".py")
    try:
        with (ALGORITHMS / f"{arguments.algorithm}.py").open("rb") as old, path.open("xb") as new:
            shutil.copyfileobj(old, new)
    except OSError as error:
        sys.exit(f"Error: {error}. Name a new file that you can write.")
    print(f"Edit {path}, and run it as: jaxcade {path} env=CartPole")
