"""Runs the experiment of a run folder again, with today's code and any other settings."""

import argparse
import sys
from pathlib import Path

from jaxcade import RunError, load_run
from jaxcade.cli import launch
from jaxcade.launch.algorithms import modules_of
from jaxcade.launch.command import short_errors
from jaxcade.launch.overrides import quoted


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade repeat", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run_dir", type=Path)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1")
    add("-m", "--multirun", action="store_true", help="sweep over the overrides")
    add("--trust", action="store_true", help="import code that came with the run")
    add("--algorithm", metavar="FILE", help="the run's algorithm, if it has moved")
    arguments = parser.parse_intermixed_args()
    with short_errors():
        run = load_run(arguments.run_dir, trust=arguments.trust, algorithm=arguments.algorithm)
        if variant := run.summary["variant"]:
            raise RunError(
                f"The run was trained with {variant}. Use run.repeat(loss=...) in Python."
            )
        algorithm = modules_of(type(run.config))[0]
        # Without any change, the run itself would be the answer.
        overrides = arguments.overrides or ["resume=fresh"]
        sys.argv[1:] = [*["-m"] * arguments.multirun, f"preset={quoted(run.folder)}", *overrides]
        launch(algorithm, parser.prog)


if __name__ == "__main__":
    main()
