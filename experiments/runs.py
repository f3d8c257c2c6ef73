"""Lists runs: how each stands, its scores, and the settings that differ between them."""

import argparse
import sys
from pathlib import Path

from jaxcade import RunError, flatten
from jaxcade.launch.command import short_errors
from jaxcade.runs.folder import (
    as_typed,
    find_runs,
    label,
    learning_part,
    read_settings,
    read_summary,
)

COLUMNS = "algorithm", "env", "seed", "status", "step", "train", "eval", "settings", "folder"


def listing(folders: list[Path]) -> list[dict[str, str]]:
    rows, settings = [], []
    for folder in folders:
        try:
            summary, config = read_summary(folder), read_settings(folder)
            row = {
                "algorithm": label(summary["algorithm"], summary["variant"]),
                **{key: str(config[key]) for key in ("env", "seed")},
                "status": summary["status"],
                "step": f"{summary['step']:,}/{config['total_steps']:,}",
                **{key: _score(summary[f"{key}_return"]) for key in ("train", "eval")},
            }
        except (RunError, KeyError):
            row, summary, config = {"status": "damaged"}, {}, {}
        learning = learning_part(config, summary)
        others = {"preset": config.get("preset"), "code": summary.get("source", "")[:6]}
        settings.append({key: as_typed(x) for key, x in flatten(others | learning)})
        rows.append(dict.fromkeys(COLUMNS, "") | row | {"folder": str(folder)})
    # Defaults follow the algorithm and the env, so only runs that share those are compared.
    seen: dict[tuple[str, ...], set[str]] = {}
    for row, own in zip(rows, settings, strict=True):
        for key, value in own.items():
            seen.setdefault((row["algorithm"], row["env"], key), set()).add(value)
    for row, own in zip(rows, settings, strict=True):
        differing = [key for key in own if len(seen[row["algorithm"], row["env"], key]) > 1]
        row["settings"] = " ".join(f"{k}={own[k]}" for k in differing if k not in COLUMNS)
    return rows


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:,.{1 + (abs(score) < 10)}f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade runs", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="by default runs")
    with short_errors():
        roots = [folder.expanduser() for folder in parser.parse_args().folders or [Path("runs")]]
        if not (rows := listing(find_runs(roots))):
            sys.exit("These folders hold no runs.")
        table = [COLUMNS, *([printable(row[key]) for key in COLUMNS] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def printable(text: str) -> str:
    """Someone else's run must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


if __name__ == "__main__":
    main()
