"""Draws learning curves, score tables and aggregate statistics from any folders of runs."""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jaxcade import RunError
from experiments.report import figures, league, statistics, subsets, tables
from experiments.report.published import Mark, marks_by_task
from experiments.report.results import Result, group, load, steps_differ
from jaxcade.launch.command import short_errors
from jaxcade.runs.files import write_text

MOST_PAIRS_DRAWN = 45  # Those of ten methods. The table holds them all.


def write_report(
    results: list[Result], notes: list[str], out: Path, marks: Mapping[str, list[Mark]] = {}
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
    page = [
        "# Report",
        _caption(results),
        tables.as_markdown(table),
        f"Curves show {_measures(results, lambda r: r.curve_of)}. Bands and brackets are 95% "
        "bootstrap intervals over seeds, and one seed gets none.",
        "![By steps](curves_steps.png)\n![By wall time](curves_time.png)",
    ]
    for number, (suite, alike) in enumerate(sorted(group(results, lambda r: r.suite).items()), 1):
        page += [
            f"## {tables.plain(suite)}",
            *map(tables.as_markdown, subsets.tables(alike) if alike[0].is_atari else ()),
            *_compare(alike, styles, out, f"_{number}" * (number > 1)),
        ]
    for number, result in enumerate((r for r in results if "league" in r.summary), 1):
        title = f"League of {result.method} on {result.task}, seed {result.seed}"
        league.draw(out / f"league_{number}", result.folder, title)
        page += [f"## {tables.plain(title)}", f"![Ratings and payoffs](league_{number}.png)"]
    if notes:
        page += ["## Notes", "\n".join(f"- {tables.plain(note)}" for note in notes)]
    write_text(out / "report.md", "\n\n".join(part.rstrip() for part in page) + "\n")


def _caption(results: list[Result]) -> str:
    what = _measures(results, lambda r: r.measure)
    uneven = any(steps_differ(runs) for runs in group(results, lambda r: r.task).values())
    warning = " Where a cell names its steps, the scores of that row are not at a common step."
    return f"{what}: mean ± standard deviation over seeds (number of seeds).{warning * uneven}"


def _measures(results: list[Result], key: Callable[[Result], str]) -> str:
    (usual, _), *others = sorted(group(results, key).items(), key=lambda item: -len(item[1]))
    tasks = [", ".join(dict.fromkeys(r.task for r in runs)) for _, runs in others]
    return f"`{usual}`" + "".join(
        f", but `{m}` on {tables.plain(t)}" for (m, _), t in zip(others, tasks, strict=True)
    )


def _compare(
    results: list[Result], styles: figures.Styles, out: Path, suffix: str
) -> Iterator[str]:
    comparison = statistics.compare(results)
    if comparison is None:
        yield "No env has runs of every method, so nothing is pooled."
        return
    seeds = "; ".join(f"{method}: {count}" for method, count in comparison.seeds.items())
    yield tables.plain(
        f"Pooled over {', '.join(comparison.tasks)}. Seeds on each: {seeds}. {comparison.steps}"
    )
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
    parser = argparse.ArgumentParser(prog="jaxcade report", description=__doc__)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for runs at any depth")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="by default report")
    add("--score", choices=("train", "eval"), help="which episodes count; by default training's")
    add("--unfinished", action="store_true", help="include runs that are live, cut off or failed")
    add(
        "--published",
        default="matching",
        metavar="CSV|all|none",
        help="published curves: by default those of the runs' protocol; a file adds its own scores",
    )
    arguments = parser.parse_intermixed_args()
    score, out = arguments.score and f"{arguments.score}_return", arguments.out.expanduser()
    with short_errors():
        results, notes = load(arguments.folders, score, arguments.unfinished)
        marks, more = marks_by_task(results, arguments.published)
        print(*(notes := [*notes, *more, *subsets.time_limits(results)]), sep="\n")
        if not results:
            why = "See the notes above." if notes else "Name others."
            hint = " --unfinished includes those." * any("Unfinished" in note for note in notes)
            raise RunError(f"These folders hold no run with a score. {why}{hint}")
        try:
            write_report(results, notes, out, marks)
        except OSError as error:
            raise RunError(f"Cannot write the report: {error}. Choose another --out.") from None
        shown = [tables.scores(results)]
        for alike in group((r for r in results if r.is_atari), lambda r: r.suite).values():
            shown += subsets.tables(alike)
        print(
            _caption(results),
            *map(tables.as_markdown, shown),
            f"Report: {out / 'report.md'}",
            sep="\n",
        )


if __name__ == "__main__":
    main()
