"""The `jaxcade` command. It imports nothing slow until it knows what is asked for."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jaxcade

ALGORITHMS = Path(jaxcade.__file__).parents[1] / "algos"
MODULES = {"report": "report.__main__", "benchmark": "benchmark.__main__", "copy": "copy_algorithm"}
TOOLS = {
    "copy": "copy an algorithm's file, for you to edit",
    "evaluate": "score, record or watch the agent of a run",
    "report": "draw figures and tables from folders of runs",
    "runs": "list, filter and sort runs",
    "repeat": "run a run again, with any other settings",
    "diff": "compare the settings and code of two runs, or a run with today's code",
    "search": "search for an algorithm's best settings with Optuna",
    "keep": "copy a run's curve into a folder fit to commit",
    "benchmark": "time jaxcade and its peers",
}


def stock_algorithms() -> list[str]:
    files = sorted(ALGORITHMS.glob("*.py"))
    return [file.stem for file in files if b"def train(" in file.read_bytes()]


def usage() -> str:
    return "\n".join(
        [
            "Usage: jaxcade ALGORITHM [-m] [key=value ...]",
            "       jaxcade TOOL [arguments]\n",
            f"Algorithms: {', '.join(stock_algorithms())}, or the path of your own file.",
            "  jaxcade ppo env=CartPole",
            "  jaxcade ppo -m env=Pong,Breakout seed=0,1,2 preset=fast",
            "  jaxcade mine.py env=CartPole\n",
            "Tools:",
            *(f"  {name:10} {purpose}" for name, purpose in TOOLS.items()),
            "\nEach algorithm and tool has its own --help.",
        ]
    )


@contextmanager
def short_errors() -> Iterator[None]:
    """Ends the program with the message of an error that names its own cause and remedy."""
    try:
        yield
    except BrokenPipeError:  # As after `| head`.
        sys.stdout = None
    except Exception as error:
        if not isinstance(error, jaxcade.RunError | jaxcade.EnvError):
            raise
        sys.exit(explained(error))


def explained(error: Exception) -> str:
    """If the user's own code raised it, they will want to see where."""
    where = traceback.format_exception(error.__cause__) if error.__cause__ else []
    return "".join([*where, f"Error: {error}"])


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("--help", "-h", "help"):
        return print(usage())
    name = sys.argv.pop(1)
    if "=" in name or name.startswith("-"):
        sys.exit(f"Error: name the algorithm first, as in: jaxcade ppo {name}")
    with short_errors():
        if name in TOOLS:
            return importlib.import_module(f"experiments.{MODULES.get(name, name)}").main()
        algorithm = importlib.import_module("jaxcade.launch.algorithms").find_algorithm(name)
        importlib.import_module("jaxcade.cli").launch(algorithm, f"jaxcade {name}")
