"""Copies what a report needs of a run, with thinned metrics, into a folder fit to commit."""

import argparse
import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np

from jaxcade import RunError, load_run
from jaxcade.runs.files import write_text
from jaxcade.runs.folder import OF_EPISODES, Row, read_settings, write_settings

MOST_ROWS = 100
NOWHERE = {"runs_root": "runs", "run_dir": None}  # In place of the folders of this machine.


def thinned(rows: list[Row]) -> list[Row]:
    """The last row of each stretch, with all the episodes of the stretch. Evaluations all stay."""
    evenly = np.linspace(0, len(rows), MOST_ROWS + 1).round().astype(int)
    ends = sorted({*evenly, *(i + 1 for i, row in enumerate(rows) if "eval_return" in row)})
    kept = []
    for start, end in itertools.pairwise(ends):
        played = [row for row in rows[start:end] if row["episodes"]]
        episodes = sum(row["episodes"] for row in played)
        keys = [key for key in (played or [{}])[0] if key.startswith(OF_EPISODES)]
        keys = [key for key in keys if all(key in row for row in played)]
        totals = {key: sum(row[key] * row["episodes"] for row in played) for key in keys}
        means = {key: total / episodes for key, total in totals.items() if episodes}
        row = rows[end - 1] | {"episodes": episodes} | means
        kept.append({k: x if isinstance(x, int) else float(f"{x:.6g}") for k, x in row.items()})
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade keep", description=__doc__)
    parser.add_argument("run_dir")
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    try:
        run, out = load_run(arguments.run_dir), arguments.out.expanduser()
        out.mkdir(parents=True)
        shutil.copy(run.folder / "summary.json", out)
        write_settings(out, read_settings(run.folder) | NOWHERE)
        write_text(
            out / "metrics.jsonl", "".join(f"{json.dumps(r)}\n" for r in thinned(run.metrics))
        )
        print(f"Kept in {out}")
    except RunError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Name a new folder that you can write.")


if __name__ == "__main__":
    main()
