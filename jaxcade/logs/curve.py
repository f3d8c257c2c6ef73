"""The learning curve of one run."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from jaxcade.runs.folder import RECENT_EPISODES, Row

FEW_POINTS = 10
SERIES = {
    "episode_return": {"label": "training episodes", "color": "C0", "alpha": 0.3, "linewidth": 1},
    "recent_return": {"label": f"mean of the last {RECENT_EPISODES}", "color": "C0"},
    "eval_return": {"label": "evaluation", "color": "C1", "marker": "o", "linestyle": ""},
}


class InlineFigure(Figure):
    """Shows itself in a notebook that has not imported pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def learning_curve(rows: list[Row], title: str) -> Figure:
    figure = InlineFigure(figsize=(6, 3.6), dpi=150)
    figure.subplots_adjust(left=0.13, bottom=0.14, right=0.96, top=0.9)
    axes = figure.add_subplot(xlabel="Agent steps", ylabel="Score")
    axes.set_title(title, parse_math=False)
    for key, style in SERIES.items():
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            style = {"marker": "." if len(points) < FEW_POINTS else ""} | style  # type: ignore[operator]
            axes.plot(*zip(*points, strict=True), **style)  # type: ignore[arg-type]
    if axes.lines:
        axes.legend(frameon=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
