"""A self-play run's ratings over time, and its payoff table."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from experiments.report.figures import COLOURS, PAGE, STYLE, PaperFigure
from experiments.report.results import Result

FEWEST_GAMES = 1  # After decay. A pair with less is left blank.


def payoff(points: list[list[float]]) -> np.ndarray:
    """The row's share of the points against the column."""
    games = np.add(points, np.transpose(points))
    return points / np.where(games >= FEWEST_GAMES, games, np.nan)


@matplotlib.rc_context(STYLE)
def draw(run: Result, title: str) -> Figure:
    league, rows = run.summary["league"], [row for row in run.rows if "rating" in row]
    figure = PaperFigure(figsize=(PAGE, 3.2), layout="constrained")
    figure.suptitle(title)
    over_time, table = figure.subplots(1, 2)

    steps, ratings = [row["step"] for row in rows], [row["rating"] for row in rows]
    over_time.plot(steps, ratings, color=COLOURS[0], marker=".", markersize=3, label="Learner")
    pool = league["steps"], league["ratings"][:-1]
    over_time.plot(*pool, "o", color=COLOURS[1], markersize=4, label="Snapshots in the pool")
    over_time.set(xlabel="Agent steps", ylabel="Elo rating")
    over_time.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    over_time.legend(loc="lower right")

    names = [*map(str, league["snapshots"]), "now"]
    image = table.imshow(payoff(league["points"]), "RdBu", vmin=0, vmax=1)
    table.set_xticks(range(len(names)), names, rotation=90)
    table.set_yticks(range(len(names)), names)
    table.set(xlabel="Opponent", ylabel="Snapshot", facecolor="0.75")
    table.grid(False)
    figure.colorbar(image, label="Share of the points (grey: not played)")
    return figure
