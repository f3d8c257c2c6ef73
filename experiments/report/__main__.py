"""Draws learning curves, score tables and aggregate statistics from any folders of runs."""

import argparse
import functools
from pathlib import Path

from experiments.report import make_report
from experiments.runs import printable
from experiments.selection import folders_and_conditions
from jaxcade.launch.command import short_errors


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade report", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", metavar="FOLDER|CONDITION", help="searched at any depth; runs")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="by default report")
    many = functools.partial(add, action="append", default=[])
    many("--where", metavar="CONDITION", help="keep the runs that meet it, as in `jaxcade runs`")
    many("--group-by", metavar="SETTING", help="name methods by this, and pool all else")
    add("--methods", nargs="+", action="extend", default=[], metavar="NAME", help="these, in order")
    many("--rename", nargs=2, metavar=("OLD", "NEW"), help="a method, env, metric or setting")
    many("--color", "--colour", dest="colors", nargs=2, metavar=("METHOD", "COLOR"))
    many("--metric", dest="metrics", metavar="KEY", help="also draw this metric")
    many("--against", metavar="SETTING", help="also draw the final score against this setting")
    add("--score", choices=("train", "eval"), help="which episodes count; by default training's")
    add("--step", metavar="N|common", help="compare the scores at this step")
    add("--normalize", choices=("auto", "human", "minmax", "none"), default="auto")
    add("--width", metavar="column|page|INCHES", help="of the figures")
    add("--unfinished", action="store_true", help="include runs that are live, cut off or failed")
    add(
        "--published",
        default="matching",
        metavar="CSV|all|none",
        help="published curves: by default those of the runs' protocol; a file adds its own scores",
    )
    options = vars(parser.parse_intermixed_args())
    options |= {key: dict(options[key]) for key in ("rename", "colors")}
    for key in ("group_by", "metrics", "against"):
        options[key] = [word for each in options[key] for word in each.split(",")]
    (folders, conditions), out = folders_and_conditions(options.pop("folders")), options.pop("out")
    options["where"] += conditions
    with short_errors():
        report = make_report(*folders, **options)
        page = report.save(out)
        print(*map(printable, repr(report).split("\n")), f"Report: {page}", sep="\n")


if __name__ == "__main__":
    main()
