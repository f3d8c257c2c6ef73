"""The report's figures, each as a PNG and a PDF."""

import itertools
import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from experiments.report.published import Mark
from experiments.report.statistics import Comparison, Estimate

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "text.parse_math": False,  # Labels hold users' text.
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
SHAPES = "os^Dv<>pP*"
HOLLOW: dict[str, Any] = {"color": "0.35", "fillstyle": "none", "linewidth": 0.4, "markersize": 4}
PANEL, GAP, LEGEND_ROW = np.array([2.5, 1.8]), np.array([0.75, 0.85]), 0.2  # Inches.
CHARACTER = 0.075  # Its width in inches, generously.
Styles = dict[str, dict[str, Any]]


def styles(methods: list[str]) -> Styles:
    return {
        method: {
            "color": COLOURS[i % len(COLOURS)],
            "linestyle": DASHES[i // len(COLOURS) % len(DASHES)],
        }
        for i, method in enumerate(methods)
    }


@matplotlib.rc_context(STYLE)
def curves(
    path: Path,
    tasks: dict[str, dict[str, Any]],
    x: str,
    styles: Styles,
    marks: Mapping[str, list[Mark]] = {},
) -> None:
    """`x` is "steps" or "seconds". `marks` are published scores, by steps."""
    others = dict.fromkeys(mark.method for each in marks.values() for mark in each)
    shapes = zip(others, itertools.cycle(SHAPES))
    hollow: Styles = {method: HOLLOW | {"marker": shape} for method, shape in shapes}
    longest = max(curve["seconds"][-1] for methods in tasks.values() for curve in methods.values())
    unit, word = (
        (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    )
    figure, panels = _grid(len(tasks), styles | hollow)
    for axes, (task, methods) in zip(panels, tasks.items(), strict=True):
        for method, curve in methods.items():
            positions = np.array(curve[x]) / (unit if x == "seconds" else 1)
            estimate = Estimate(curve["mean"], curve["low"], curve["high"])
            _band(axes, positions, estimate, styles[method])
        for method, style in hollow.items():
            points = sorted(mark[2:4] for mark in marks.get(task, []) if mark.method == method)
            axes.plot(*np.reshape(points, (-1, 2)).T, **style)
        # A fixed height for the title spares Matplotlib a slow search for one.
        axes.set_title(textwrap.fill(task, 38), y=1, fontsize=10 if len(task) <= 30 else 8)
        axes.set_xlabel("Agent steps" if x == "steps" else f"Wall time ({word})")
        axes.set_ylabel("Score")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if max(map(abs, axes.get_ylim())) >= 10_000:
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    save(figure, path)


@matplotlib.rc_context(STYLE)
def profiles(path: Path, comparison: Comparison, styles: Styles) -> None:
    figure, (axes,) = _grid(1, {method: styles[method] for method in comparison.profiles})
    for method, estimate in comparison.profiles.items():
        _band(axes, comparison.thresholds, estimate, styles[method])
    axes.set(xlabel="Human-normalised score τ", ylabel="Share of runs above τ", ylim=(0, 1.02))
    save(figure, path)


@matplotlib.rc_context(STYLE)
def intervals(
    path: Path, panels: dict[str, dict[str, Estimate]], label: str, styles: Styles
) -> None:
    """A panel for each statistic, with a bar for each row's interval and a tick at its value."""
    names = list(next(iter(panels.values())))
    size = 2.2 * len(panels) + 0.5 + CHARACTER * max(map(len, names)), 0.9 + 0.28 * len(names)
    figure = Figure(figsize=size, layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        value, low, high = np.array(list(estimates.values())).T
        colours = [styles.get(name, {"color": COLOURS[0]})["color"] for name in names]
        axes.use_sticky_edges = False
        low, high = np.fmin(low, value), np.fmax(high, value)  # One seed has no interval.
        axes.barh(names, high - low, 0.6, low, color=colours, alpha=0.6)
        axes.vlines(value, np.arange(len(names)) - 0.3, np.arange(len(names)) + 0.3, "black")
        axes.set(title=title, xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(False, axis="y")
        if not styles:  # Probabilities.
            axes.set(xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5))
            axes.axvline(0.5, color="0.5", linewidth=0.8, linestyle="--")
    save(figure, path)


def _band(axes: Axes, x: np.ndarray, estimate: Estimate, style: dict[str, Any]) -> None:
    axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, linewidth=0)
    axes.plot(x, estimate.value, linewidth=1.4, marker="o" if len(x) < 4 else "", **style)


def _grid(count: int, styles: Styles) -> tuple[Figure, list[Axes]]:
    """Panels above one legend. They are placed by hand, as automatic layout of 57 takes long."""
    columns = count if count <= 4 else math.ceil(math.sqrt(count))
    rows, entry = math.ceil(count / columns), 0.6 + CHARACTER * max(map(len, styles))
    width = max(columns * (PANEL + GAP)[0] + 0.25, entry)
    across = min(len(styles), int(width // entry))
    legend = LEGEND_ROW * math.ceil(len(styles) / across) + 0.15
    size = np.array([width, rows * (PANEL + GAP)[1] + legend + 0.1])
    figure, panels = Figure(figsize=(size[0], size[1])), []
    for row, column in (divmod(i, columns) for i in range(count)):
        corner = (PANEL + GAP) * (column, rows - 1 - row) + (GAP[0], legend + 0.45)
        panels.append(figure.add_axes((*corner / size, *PANEL / size)))
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="lower center", ncols=across)
    return figure, panels


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path.with_suffix(".png"), dpi=min(200, 2600 / figure.get_figwidth()))
    figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
