"""Puts a report together, as figures and tables that can be changed before they are saved."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from matplotlib.figure import Figure
from pandas import DataFrame

from jaxcade import RunError
from experiments.report import figures, league, statistics, subsets, tables
from experiments.report.methods import arrange, cut_at, matching, regroup, relabel
from experiments.report.published import marks_by_task
from experiments.report.results import Result, group, load, methods_of, steps_differ
from experiments.selection import natural, require_known
from jaxcade.runs.files import write_text
from jaxcade.runs.folder import as_typed

MOST_PAIRS_DRAWN = 45  # Those of ten methods. The table holds them all.
WIDTHS = {"column": figures.COLUMN, "page": figures.PAGE}
NORMALISATIONS = {
    "human": "Random play counts as 0 and a human's as 1.",
    "minmax": "The lowest point of an env's mean curve counts as 0 and its best run as 1, so both "
    "depend on the runs in this report. They are, on {}.",
    "none": "Scores are not normalised.",
}
Words = str | Iterable[str]


def make_report(
    *sources: Any,
    where: Words = (),
    group_by: Words = (),
    methods: Words = (),
    rename: Mapping[str, str] = {},
    colors: Mapping[str, str] = {},
    metrics: Words = (),
    against: Words = (),
    score: str | None = None,
    step: float | str | None = None,
    normalize: str = "auto",
    width: float | str | None = None,
    published: str | os.PathLike[str] = "matching",
    unfinished: bool = False,
) -> "Report":
    """What `jaxcade report` writes, with an argument for each of its options.

    `sources` are folders, runs, or lists of them.
    """
    if score not in (None, "train", "eval"):
        raise RunError(f"score is train or eval, not {score!r}.")
    flat = [
        x
        for each in sources or ["runs"]
        for x in (each if isinstance(each, list | tuple) else [each])
    ]
    roots = [Path(getattr(each, "folder", each)).expanduser() for each in flat]
    results, notes = load(roots, score and f"{score}_return", unfinished, _listed(where))
    if not results:
        hint = ["--unfinished includes those."] * any("Unfinished" in note for note in notes)
        which = " that meets the conditions" * bool(where)
        raise RunError(
            "\n".join([f"These folders hold no run with a score{which}.", *notes, *hint])
        )
    notes += regroup(results, _listed(group_by)) if group_by else []
    keys = {*_listed(metrics), *_listed(against), *(f"episode_{key}" for key in _listed(metrics))}
    relabel(results, {old: new for old, new in rename.items() if old not in keys})
    colors = {r.method: color for name, color in colors.items() for r in matching(name, results)}
    results = arrange(results, _listed(methods))
    if step is not None:
        cut_at(results, step)
    report = Report(results, notes, figures.styles(methods_of(results), colors), _inches(width))
    report.add_scores()
    report.add_curves(os.fspath(published))
    for metric in _listed(metrics):
        report.add_metric(metric, rename)
    for key in _listed(against):
        report.add_sensitivity(key, rename.get(key, key))
    for number, (_, alike) in enumerate(sorted(group(results, lambda r: r.suite).items()), 1):
        report.add_comparison(alike, normalize, f"_{number}" * (number > 1))
    report.add_leagues()
    return report


class Report:
    """`figures` and `tables` go by the names of their files. `print` shows the scores."""

    def __init__(
        self, results: list[Result], notes: list[str], styles: figures.Styles, width: float | None
    ) -> None:
        self.figures, self.tables = dict[str, Figure](), dict[str, DataFrame]()
        self.notes = [*notes, *subsets.time_limits(results)]
        self._results, self._styles, self._width = results, styles, width
        self._texts: dict[str, tuple[tables.Table, str]] = {}  # Each with its caption.
        self._page, self._shown, self._curves = ["# Report"], list[str](), dict[str, Any]()

    def markdown(self, table: str = "scores") -> str:
        cells, caption = self._text(table)
        return f"{tables.as_markdown(cells)}\n{tables.plain(caption)}\n"

    def latex(self, table: str = "scores") -> str:
        return tables.as_latex(*self._text(table))

    def save(self, folder: str | os.PathLike[str] = "report") -> Path:
        """Writes all the files, and gives the path of the page that shows them."""
        out, notes = Path(folder).expanduser(), [f"- {tables.plain(note)}" for note in self.notes]
        page = [*self._page, *["## Notes", "\n".join(notes)] * bool(notes)]
        try:
            write_text(out / "curves.json", json.dumps(self._curves))
            for name in self._texts:
                write_text(out / f"{name}.md", self.markdown(name))
                write_text(out / f"{name}.tex", self.latex(name))
            for name, table in self.tables.items():
                write_text(out / f"{name}.csv", tables.as_csv(table))
            for name, figure in self.figures.items():
                figures.save(figure, out, name)
            write_text(out / "report.md", "\n\n".join(part.rstrip() for part in page) + "\n")
        except OSError as error:
            raise RunError(f"Cannot write the report: {error}. Choose another --out.") from None
        return out / "report.md"

    def __repr__(self) -> str:
        return "\n".join([*self.notes, *map(self.markdown, self._shown)])

    def add_scores(self) -> None:
        results = self._results
        uneven = any(steps_differ(runs) for runs in group(results, lambda r: r.task).values())
        warning = " Where a cell names its steps, the scores of that row are not at a common step."
        caption = (
            f"{_measures(results, lambda r: r.measure)}: mean ± standard deviation over seeds "
            f"(number of seeds), with the best in bold.{warning * uneven}"
        )
        self._add_text("scores", tables.scores(results), caption, shown=True)
        cells = group(results, lambda r: (r.task, r.method)).values()
        self.tables["scores"] = DataFrame(map(_summed_up, cells))
        self.tables["runs"] = DataFrame(
            {"env": r.task, "method": r.method, "seed": r.seed, "steps": r.step, "score": r.score}
            | {"of": r.measure, "folder": str(r.folder)}
            for r in results
        )

    def add_curves(self, published: str) -> None:
        marks, notes = marks_by_task(self._results, published)
        self.notes += notes
        self._curves = self._mean_curves("curves", self._results, None)
        self._page.append(
            tables.plain(
                f"Curves show {_measures(self._results, lambda r: r.curve_of)}. Bands and brackets "
                "are 95% bootstrap intervals over seeds, and one seed gets none."
            )
        )
        for name, x, own in (("curves_steps", "steps", marks), ("curves_time", "seconds", {})):
            self._add_figure(
                name, figures.curves(self._curves, x, self._styles, own, width=self._width)
            )

    def add_metric(self, metric: str, rename: Mapping[str, str]) -> None:
        label = rename.get(metric)
        logged = [dict.fromkeys(key for row in r.rows for key in row) for r in self._results]
        if f"episode_{metric}" in set().union(*logged) and not any(metric in x for x in logged):
            metric = f"episode_{metric}"  # A key of the env's `info`.
        require_known([metric], logged, "metric")
        label = label or rename.get(metric, metric)
        having = [result for result in self._results if result.metric(metric).size]
        if lacking := sorted({r.method for r in self._results if not r.metric(metric).size}):
            self.notes.append(f"Runs of {', '.join(lacking)} do not log {metric}.")
        curves = self._mean_curves(name := _file_name("metric", metric), having, metric)
        self._add_figure(
            name, figures.curves(curves, "steps", self._styles, {}, label, self._width)
        )
        last = [
            dataclasses.replace(
                r, measure=metric, summary=r.summary | {metric: r.metric(metric)[3, -1]}
            )
            for r in having
        ]
        caption = (
            f"{label}, as last logged: mean ± standard deviation over seeds (number of seeds)."
        )
        self._add_text(name, tables.scores(last, bold=False), caption)

    def add_sensitivity(self, key: str, label: str) -> None:
        """A line joins the methods that differ in `key` alone."""
        require_known([key], [result.facts for result in self._results])
        having = sorted(
            (r for r in self._results if key in r.facts), key=lambda r: natural(r.facts[key])
        )
        own = key.removeprefix("env_options.")

        def cell(r: Result) -> tuple[str, str, str]:
            task = r.task if own == key else r.task_without(own)
            line = r.method_without(key, own)
            return task, line, as_typed(r.facts[key])

        rows = [
            _summed_up(runs) | {"env": task, "method": line, "value": value}
            for (task, line, value), runs in group(having, cell).items()
        ]
        table = self.tables[name := _file_name("against", key)] = DataFrame(rows).sort_values(
            "env", kind="stable", ignore_index=True
        )
        styles: figures.Styles = {}
        for result in sorted(having, key=lambda r: r.rank):  # As the first of its methods is drawn.
            styles.setdefault(cell(result)[1], self._styles[result.method])
        self._add_figure(name, figures.sensitivity(table, label, styles, self._width))

    def add_comparison(self, results: list[Result], normalize: str, suffix: str) -> None:
        self._page.append(f"## {tables.plain(results[0].suite)}")
        for table in subsets.tables(results) if results[0].is_atari else ():
            name = table[0][0].lower().replace("-", "") + suffix
            self._add_text(name, table, f"{results[0].suite}: {table[0][0]}.", shown=True)
            self.tables[name] = DataFrame(table[1:], columns=table[0])
        if not (comparison := statistics.compare(results, normalize)):
            return self._page.append("No env has runs of every method, so nothing is pooled.")
        anchors = "; ".join(
            f"{t}: {a:,.6g} and {b:,.6g}" for t, (a, b) in comparison.anchors.items()
        )
        meaning = NORMALISATIONS[comparison.normalization].format(anchors)
        caption = (
            f"Pooled over {', '.join(comparison.tasks)}, with 95% bootstrap intervals. {meaning} "
            + (comparison.steps or f"All at {tables.in_steps(results)} steps.")
        )
        self._add_text(name := f"aggregates{suffix}", tables.aggregates(comparison), caption)
        self.tables[name] = DataFrame(
            {"statistic": statistic, "method": method, **estimate._asdict()}
            | {"seeds": comparison.seeds[method], "scale": comparison.scale}
            for statistic, by_method in comparison.aggregates.items()
            for method, estimate in by_method.items()
        )
        how = self._styles, self._width
        self._add_figure(name, figures.intervals(comparison.aggregates, comparison.scale, *how))
        self._add_figure(f"profiles{suffix}", figures.profiles(comparison, *how))
        if not (pairs := {f"{a} > {b}": x for (a, b), x in comparison.improvements.items()}):
            return
        rows = [
            ["Improvement", "Probability"],
            *([k, tables.interval(x)] for k, x in pairs.items()),
        ]
        caption = "The chance that a run of one method beats a run of the other, on a random env."
        self._add_text(name := f"improvement{suffix}", rows, f"{caption} {comparison.steps}")
        self.tables[name] = DataFrame(
            {"method": a, "other": b, **x._asdict()}
            for (a, b), x in comparison.improvements.items()
        )
        if len(pairs) <= MOST_PAIRS_DRAWN:
            label = "Probability of improvement"
            self._add_figure(name, figures.intervals({"": pairs}, label, {}, self._width))

    def add_leagues(self) -> None:
        for number, result in enumerate((r for r in self._results if "league" in r.summary), 1):
            title = f"League of {result.method} on {result.task}, seed {result.seed}"
            self._page.append(f"## {tables.plain(title)}")
            self._add_figure(f"league_{number}", league.draw(result, title))

    def _text(self, table: str) -> tuple[tables.Table, str]:
        if table not in self._texts:
            raise RunError(f"There is no table {table!r}. Use {', '.join(self._texts)}.")
        return self._texts[table]

    def _mean_curves(self, name: str, results: list[Result], metric: str | None) -> dict[str, Any]:
        curves = dict[str, Any]()
        for (task, method), runs in group(results, lambda r: (r.task, r.method)).items():
            curves.setdefault(task, {})[method] = statistics.mean_curve(runs, metric)
        keys = "steps", "seconds", "mean", "low", "high"
        rows = [
            (task, method, *point[:3], *(point[3:] if len(curve["seeds"]) > 1 else (None, None)))
            for task, by_method in curves.items()
            for method, curve in by_method.items()
            for point in zip(*(curve[key] for key in keys), strict=True)
        ]
        self.tables[name] = DataFrame(rows, columns=["env", "method", *keys])
        return curves

    def _add_text(self, name: str, table: tables.Table, caption: str, shown: bool = False) -> None:
        self._texts[name] = table, caption.strip()
        self._page.append(self.markdown(name))
        self._shown += [name] * shown

    def _add_figure(self, name: str, figure: Figure) -> None:
        self.figures[name] = figure
        self._page.append(f"![{tables.plain(name)}]({name}.png)")


def _summed_up(runs: list[Result]) -> dict[str, Any]:
    values, (mean, low, high) = [run.score for run in runs], statistics.mean_of(runs)
    return {
        **{"env": runs[0].task, "method": runs[0].method, "seeds": len(runs)},
        **{"steps": min(run.step for run in runs), "mean": mean},
        **{"deviation": stdev(values) if len(values) > 1 else None},
        **{"min": min(values), "max": max(values), "of": runs[0].measure, "low": low, "high": high},
    }


def _measures(results: list[Result], key: Callable[[Result], str]) -> str:
    (usual, _), *others = sorted(group(results, key).items(), key=lambda item: -len(item[1]))
    tasks = [", ".join(dict.fromkeys(r.task for r in runs)) for _, runs in others]
    return usual + "".join(f", but {m} on {t}" for (m, _), t in zip(others, tasks, strict=True))


def _listed(words: Words) -> Sequence[str]:
    return [words] if isinstance(words, str) else list(words)


def _file_name(kind: str, key: str) -> str:
    return f"{kind}_" + re.sub(r"[^\w.-]", "_", key)


def _inches(width: float | str | None) -> float | None:
    if width is None:
        return None
    if not 2 <= (inches := WIDTHS.get(str(width)) or natural(width)[1]) <= 50:
        raise RunError(f"A width is column, page, or 2 to 50 inches, not {width!r}.")
    return inches
