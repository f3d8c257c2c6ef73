"""The text files of a run folder. Reading them imports no JAX and nothing that a run names."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxcade import RunError
from jaxcade.runs.files import write_json, write_text

FORMAT = 2
Row = dict[str, float]
RECENT_EPISODES = 20  # That `recent_return` is the mean of.
OF_EPISODES = "episode_"  # How the metrics begin that are means over a row's episodes.
OPERATIONAL_IN_FORMAT_1 = {
    *("preset", "stop_step", "stop_return", "runs_root", "run_dir", "resume", "deterministic"),
    *("xla_rollout", "devices", "ray_address", "distributed", "eval", "checkpoint", "log", "wandb"),
}


def label(algorithm: str, variant: str | None) -> str:
    return f"{algorithm}+{variant}" if variant else algorithm


def find_runs(roots: Iterable[Path]) -> list[Path]:
    """At any depth, and each once."""

    def below(root: Path) -> Iterator[Path]:
        if not root.is_dir():
            raise RunError(f"{root} is no folder. Name folders that hold runs, such as runs.")
        for folder, children, files in os.walk(root, followlinks=True):
            if {"summary.json", "metrics.jsonl"} & set(files):
                children.clear()
                yield Path(folder)

    return sorted({run.resolve(): run for root in roots for run in below(root)}.values())


def read_summary(folder: Path) -> dict[str, Any]:
    """With the keys of the newest format, whichever it was written in."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        if summary["format"] > FORMAT:
            version = summary["format"]
            raise RunError(f"{folder} has run format {version}. Upgrade jaxcade to open it.")
        return _from_format_1(summary) if summary["format"] == 1 else blank_summary() | summary
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(
            f"{folder} is not a whole run folder: cannot read its summary.json ({error}). "
            "A run folder's name usually ends in seed<N>."
        ) from None


def _from_format_1(summary: dict[str, Any]) -> dict[str, Any]:
    protocol = summary["protocol"]
    if {"episodic_life", "use_fire_reset"} <= protocol.keys():
        serves = protocol["episodic_life"] and protocol["use_fire_reset"]
        summary["protocol"] = protocol | {"fire_after_lost_life": serves}
    saved = 0 if summary["status"] == "failed" else summary["step"]
    return (
        blank_summary()
        | {"checkpoint_step": saved, "operational": sorted(OPERATIONAL_IN_FORMAT_1)}
        | summary
    )


def blank_summary() -> dict[str, Any]:
    """The keys that format 2 added. docs/runs.md says what they mean."""
    return {
        **dict.fromkeys(("algorithm_file", "files", "init_weights", "experiment")),
        **{"created": 0, "checkpoint_step": 0, "commands": [], "gaps": [], "predated": {}},
        **{"mostly_cut": False, "name": None, "tags": [], "extensions": [], "evaluation": {}},
        "equivalent": {"source": [], "init_weights": [], "experiment": []},
    }


def accepted(summary: Mapping[str, Any], key: str) -> list[str]:
    """The hashes of one kind that a run has had, or that its user has declared equivalent."""
    own = summary["sources"] if key == "source" else [summary[key]]
    return [*filter(None, own), *summary["equivalent"][key]]


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / "config.yaml"
    try:
        return dict(yaml.load(path.read_bytes(), yaml.CSafeLoader))
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise RunError(f"Cannot read {path}: {error}") from None


def learning_part(settings: Mapping[str, Any], summary: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings without those that leave learning alone."""
    return {key: value for key, value in settings.items() if key not in summary["operational"]}


def write_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    text = yaml.dump(settings, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    write_text(folder / "config.yaml", text)


def read_rows(folder: Path) -> list[Row]:
    """All whole rows of metrics. A run that is live or was killed may end in half of one."""
    path = folder / "metrics.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return json.loads(b"[" + b",".join(lines) + b"]")


def read_source(folder: Path) -> dict[str, str]:
    """The text of each file that last trained the run, if it was kept."""
    try:
        path = folder / "source" / Path(f"{read_summary(folder)['source']}.json").name
        return {name: "\n".join(lines) for name, lines in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError):
        return {}


def write_source(folder: Path, source: str, texts: Mapping[str, str]) -> None:
    """As JSON, which nothing can import by mistake. The first text of each hash is the one kept."""
    if not (path := folder / "source" / f"{source}.json").exists():
        write_json(path, {name: text.split("\n") for name, text in texts.items()})


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def unwritable(error: OSError) -> str:
    return f"Cannot write the run's files: {error}. Free space, or change runs_root or run_dir."
