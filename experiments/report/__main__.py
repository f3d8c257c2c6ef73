"""Draws learning curves, score tables and aggregate statistics from any folders of runs."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from experiments.report import figures, league, statistics, tables
from experiments.report.results import Mark, Result, group, load, read_marks
from jaxcade import RunError
from jaxcade.runs.files import write_text

MOST_PAIRS_DRAWN = 45  # Those of ten methods. The table holds them all.


def write_report(
    results: list[Result], notes: list[str], score: str, out: Path, marks: Sequence[Mark] = ()
) -> None:
    styles, table = figures.styles(sorted({r.method for r in results})), tables.scores(results)
    curves = {
        task: {
            m: statistics.mean_curve(runs) for m, runs in group(alike, lambda r: r.method).items()
        }
        for task, alike in group(results, lambda r: r.task).items()
    }
    write_text(out / "curves.json", json.dumps(curves))
    write_text(out / "scores.md", tables.as_markdown(table))
    write_text(out / "scores.csv", tables.as_csv(results))
    write_text(out / "scores.tex", tables.as_latex(table))
    figures.curves(out / "curves_steps", curves, "steps", styles, marks)
    figures.curves(out / "curves_time", curves, "seconds", styles)
    others = ", ".join(dict.fromkeys(r.task for r in results if r.measure != score))
    but = f", but `eval_return` on {tables.plain(others)}" if others else ""
    page = [
        "# Report",
        f"`{score}`{but}: mean ± standard deviation over seeds (number of seeds).",
        tables.as_markdown(table),
        "Bands and brackets are 95% bootstrap intervals over seeds.",
        "![By steps](curves_steps.png)\n![By wall time](curves_time.png)",
    ]
    for number, (suite, alike) in enumerate(sorted(group(results, lambda r: r.suite).items()), 1):
        page += [
            f"## {tables.plain(suite)}",
            *_compare(alike, styles, out, f"_{number}" * (number > 1)),
        ]
    for number, result in enumerate((r for r in results if r.has_league), 1):
        title = f"League of {result.method} on {result.task}, seed {result.seed}"
        league.draw(out / f"league_{number}", result.folder, title)
        page += [f"## {tables.plain(title)}", f"![Ratings and payoffs](league_{number}.png)"]
    if notes:
        page += ["## Notes", "\n".join(f"- {tables.plain(note)}" for note in notes)]
    write_text(out / "report.md", "\n\n".join(part.rstrip() for part in page) + "\n")


def _compare(
    results: list[Result], styles: figures.Styles, out: Path, suffix: str
) -> Iterator[str]:
    comparison = statistics.compare(results)
    if comparison is None:
        yield "No env has runs of every method, so nothing is pooled."
        return
    seeds = "; ".join(f"{method}: {count}" for method, count in comparison.seeds.items())
    yield tables.plain(f"Pooled over {', '.join(comparison.tasks)}. Seeds on each: {seeds}.")
    if aggregates := comparison.aggregates:
        rows = [
            [m, *(tables.interval(by[m]) for by in aggregates.values())] for m in comparison.seeds
        ]
        yield tables.as_markdown([["Human-normalised", *aggregates], *rows])
        figures.intervals(out / f"aggregates{suffix}", aggregates, "Human-normalised score", styles)
        figures.profiles(out / f"profiles{suffix}", comparison, styles)
        yield f"![Aggregates](aggregates{suffix}.png)\n![Profiles](profiles{suffix}.png)"
    if pairs := {f"{a}  >  {b}": value for (a, b), value in comparison.improvements.items()}:
        rows = [[pair, tables.interval(value)] for pair, value in pairs.items()]
        yield tables.as_markdown([["Improvement", "Probability"], *rows])
        if len(pairs) <= MOST_PAIRS_DRAWN:
            figures.intervals(
                out / f"improvement{suffix}", {"": pairs}, "Probability of improvement", {}
            )
            yield f"![Probability of improvement](improvement{suffix}.png)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.report", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for runs at any depth")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="by default report")
    add("--score", choices=("train", "eval"), default="train", help="which games count")
    add("--unfinished", action="store_true", help="include runs that are live, cut off or failed")
    add("--published", type=Path, metavar="CSV", help="scores to mark: env,method,step,score")
    arguments = parser.parse_intermixed_args()
    score, out = f"{arguments.score}_return", arguments.out.expanduser()
    try:
        results, notes = load(arguments.folders, score, arguments.unfinished)
        marks = read_marks(arguments.published) if arguments.published else []
        if absent := {mark.task for mark in marks} - {result.task for result in results}:
            notes.append(f"Published, but with no run of that name: {', '.join(sorted(absent))}.")
        print(*notes, sep="\n")
        if not results:
            raise RunError("These folders hold no finished run. Name others, or add --unfinished.")
        write_report(results, notes, score, out, marks)
    except RunError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: cannot write the report: {error}. Choose another --out.")
    print(f"{tables.as_markdown(tables.scores(results))}\nReport: {out / 'report.md'}")


if __name__ == "__main__":
    main()
