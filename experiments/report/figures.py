"""The report's figures, at the size at which a paper prints them."""

import itertools
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from pandas import DataFrame

from jaxcade import RunError
from experiments.report.published import Mark
from experiments.report.statistics import Comparison, Estimate
from experiments.selection import natural, number
from jaxcade.logs.curve import InlineFigure

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,  # Labels hold users' text.
    "ps.fonttype": 42,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
SHAPES = "os^Dv<>pP*"
HOLLOW: dict[str, Any] = {"color": "0.35", "fillstyle": "none", "linewidth": 0.4, "markersize": 4}
COLUMN, PAGE = 3.25, 6.75  # Inches, as are all sizes here: one column of a paper, and both.
NARROWEST, LEFT, BELOW, ABOVE = 2.2, 0.62, 0.45, 0.36  # A panel with its labels, and its margins.
CHARACTER, LINE = 0.065, 0.17  # Of the legend's text.
MOST_ON_A_PAGE, MOST_TICKS = 12, 5
Styles = dict[str, dict[str, Any]]


class PaperFigure(InlineFigure):
    """Keeps the style wherever it is drawn, as ticks are made and fonts embedded only then."""

    def draw(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().draw(*args, **kwargs)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*args, **kwargs)


def styles(methods: Sequence[str], colors: Mapping[str, str] = {}) -> Styles:
    """Dashes differ too, so that a grey print tells the methods apart."""
    for color in colors.values():
        if not is_color_like(color):
            raise RunError(f"{color!r} is no colour. Use a name such as black, or '#0072B2'.")
    taken = {to_hex(color).upper() for color in colors.values()}
    free = itertools.cycle([color for color in COLOURS if color not in taken] or COLOURS)
    return {
        method: {"color": colors.get(method) or next(free), "linestyle": DASHES[i % len(DASHES)]}
        for i, method in enumerate(methods)
    }


@matplotlib.rc_context(STYLE)
def curves(
    tasks: dict[str, dict[str, Any]],
    x: str,
    styles: Styles,
    marks: Mapping[str, list[Mark]] = {},
    label: str = "Score",
    width: float | None = None,
) -> Figure:
    """`x` is "steps" or "seconds". `marks` are published scores, by steps."""
    others = dict.fromkeys(mark.method for each in marks.values() for mark in each)
    shapes = zip(others, itertools.cycle(SHAPES))
    hollow: Styles = {method: HOLLOW | {"marker": shape} for method, shape in shapes}
    longest = max(curve["seconds"][-1] for methods in tasks.values() for curve in methods.values())
    unit, word = (
        (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    )
    drawn = {m: style for m, style in styles.items() if any(m in each for each in tasks.values())}
    figure, panels = _grid(list(tasks), drawn | hollow, width)
    for axes, (task, methods) in zip(panels, tasks.items(), strict=True):
        for method, curve in methods.items():
            positions = np.array(curve[x]) / (unit if x == "seconds" else 1)
            estimate = Estimate(curve["mean"], curve["low"], curve["high"])
            _band(axes, positions, estimate, styles[method])
        for method, style in hollow.items():
            points = sorted(mark[2:4] for mark in marks.get(task, []) if mark.method == method)
            axes.plot(*np.reshape(points, (-1, 2)).T, **style)
        axes.set(xlabel="Agent steps" if x == "steps" else f"Wall time ({word})", ylabel=label)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _short_ticks(axes)
    return figure


@matplotlib.rc_context(STYLE)
def sensitivity(table: DataFrame, key: str, styles: Styles, width: float | None = None) -> Figure:
    """The final score against a setting, with a bar for each interval."""
    values = sorted(set(table["value"]), key=natural)
    numeric = all(number(value) is not None for value in values)
    place = {value: number(value) if numeric else i for i, value in enumerate(values)}
    figure, panels = _grid(list(table["env"].unique()), styles, width)
    for axes, (_, of_task) in zip(panels, table.groupby("env", sort=False), strict=True):
        for method, rows in of_task.groupby("method", sort=False):
            x, style = rows["value"].map(place), styles[method]
            axes.plot(x, rows["mean"], marker="o", markersize=3.5, linewidth=1.2, **style)
            axes.vlines(x, rows["low"], rows["high"], style["color"], linewidth=1)
        positions: Any = list(place.values())
        if numeric and 0 < 8 * positions[0] <= positions[-1]:
            axes.set_xscale("log")
        if not numeric or len(values) <= MOST_TICKS:
            axes.set_xticks(positions, [f"{x:g}" for x in positions] if numeric else values)
            axes.set_xticks([], minor=True)
        axes.set(xlabel=key, ylabel="Final score")
        _short_ticks(axes)
    return figure


@matplotlib.rc_context(STYLE)
def profiles(comparison: Comparison, styles: Styles, width: float | None = None) -> Figure:
    drawn = {method: styles[method] for method in comparison.profiles}
    figure, (axes,) = _grid([""], drawn, width and min(width, PAGE))
    for method, estimate in comparison.profiles.items():
        _band(axes, comparison.thresholds, estimate, styles[method])
    axes.set(xlabel=f"{comparison.scale} τ", ylabel="Share of runs above τ", ylim=(0, 1.02))
    return figure


@matplotlib.rc_context(STYLE)
def intervals(
    panels: dict[str, dict[str, Estimate]], label: str, styles: Styles, width: float | None = None
) -> Figure:
    """A panel for each statistic, with a bar for each row's interval and a tick at its value."""
    names, width = list(next(iter(panels.values()))), width or (PAGE if len(panels) > 1 else COLUMN)
    room = int(0.5 * width / CHARACTER)
    lines = ([name] if len(name) <= room else re.split(" (?=> )", name) for name in names)
    shown = ["\n".join(textwrap.fill(line, room) for line in each) for each in lines]
    shape = (1, len(panels)) if width > 2 * NARROWEST else (len(panels), 1)
    row_height = 0.12 + LINE * max(name.count("\n") + 1 for name in shown)
    height = 0.3 + shape[0] * (0.5 + row_height * len(names))
    figure, rows = PaperFigure(figsize=(width, height), layout="constrained"), np.arange(len(names))
    grid = figure.subplots(*shape, sharey=True, squeeze=False).ravel()
    for axes, (title, estimates) in zip(grid, panels.items(), strict=True):
        value, low, high = np.array(list(estimates.values())).T
        colours = [styles.get(name, {"color": COLOURS[0]})["color"] for name in names]
        axes.use_sticky_edges = False
        low, high = np.fmin(low, value), np.fmax(high, value)  # One seed has no interval.
        axes.barh(rows, high - low, 0.6, low, color=colours, alpha=0.6)
        axes.vlines(value, rows - 0.3, rows + 0.3, "black")
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(rows, shown)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(False, axis="y")
        if not styles:  # Probabilities.
            axes.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])
            axes.axvline(0.5, color="0.5", linewidth=0.8, linestyle="--")
    grid[len(grid) // 2 if shape[0] == 1 else -1].set_xlabel(textwrap.fill(label, room))
    return figure


def _band(axes: Axes, x: np.ndarray, estimate: Estimate, style: dict[str, Any]) -> None:
    axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)
    if len(x) == 1:
        axes.vlines(x, estimate.low, estimate.high, style["color"], linewidth=1)
    axes.plot(x, estimate.value, linewidth=1.4, marker="o" if len(x) < 4 else "", **style)


def _short_ticks(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if (largest := max(map(abs, axes.get_ylim()))) >= 10_000:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    elif largest < 0.01:
        axes.ticklabel_format(axis="y", style="sci", scilimits=(0, 0))


def _grid(titles: list[str], styles: Styles, width: float | None) -> tuple[Figure, list[Axes]]:
    """Panels above one legend. They are placed by hand, as automatic layout of 57 takes long."""
    count = len(titles)
    natural_width = NARROWEST * math.ceil(math.sqrt(count)) if count > MOST_ON_A_PAGE else PAGE
    width = width or (COLUMN if count == 1 else natural_width)
    rows = math.ceil(count / max(1, int(width / NARROWEST + 1e-6)))
    columns = math.ceil(count / rows)
    cell = np.array([(width - 0.15) / columns, min(0.55 * width / columns, 2.4) + BELOW + ABOVE])
    labels = [textwrap.fill(label, int((width - 0.7) / CHARACTER)) for label in styles]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    across = min(len(labels), max(1, int(width // (0.6 + CHARACTER * longest))))
    by_column = np.array_split([label.count("\n") + 1 for label in labels], across)
    legend = LINE * max(map(sum, by_column)) + 0.12
    size = np.array([width, rows * cell[1] + legend])
    figure, panels = PaperFigure(figsize=(size[0], size[1])), []
    for i, title in enumerate(titles):
        corner = cell * (i % columns, rows - 1 - i // columns) + (LEFT, legend + BELOW)
        axes = figure.add_axes((*corner / size, *(cell - (LEFT, BELOW + ABOVE)) / size))
        # A fixed height for the title spares Matplotlib a slow search for one.
        axes.set_title(textwrap.fill(title, int((cell[0] - LEFT + 0.15) / CHARACTER)), y=1, pad=4)
        panels.append(axes)
    handles = [Line2D([], [], **style) for style in styles.values()]
    box = figure.legend(handles, ["x"] * len(labels), loc="lower center", ncols=across)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(label)  # Given directly, one that begins with _ would be left out.
    return figure, panels


def save(figure: Figure, folder: Path, name: str) -> None:
    figure.savefig(folder / f"{name}.png", dpi=min(200, 2600 / figure.get_figwidth()))
    figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
