"""Times jaxcade and its peers in turn on the same work. Peers that are absent are skipped."""

import argparse
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import envs
from jaxcade import load_config
from envs.names import find_task
from envs.pool import NOT_ENVPOOLS
from experiments.benchmark import ceilings, stand_in
from experiments.benchmark.meter import MARK
from experiments.benchmark.works import ENDLESS, REJAX, WORKS, Work
from jaxcade.config import to_dict
from jaxcade.distributed.machine import cores
from jaxcade.runs.provenance import provenance

ROOT = Path(__file__).parents[2]  # Where a peer's own Python finds its script.
Report = dict[str, float]
COLUMNS = (
    *("Work", "Program", "Steps/s (range)", "Ratio", "First update: cold, warm", "Peak memory"),
    *("Emulation, inference, learning, logging", "Ceilings: emulation, arithmetic"),
)


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


HEAD = f"{line(COLUMNS)}\n{'|---' * len(COLUMNS)}|"


def installed_peers() -> dict[str, str]:
    """With the interpreter of each."""
    peers = sorted({work.peer for work in WORKS.values() if work.peer} - {REJAX})
    for peer in itertools.filterfalse(importlib.util.find_spec, peers):
        print(f"Skipping {peer}, which `pip install -e '.[peers]'` installs.")
    return dict.fromkeys(filter(importlib.util.find_spec, peers), sys.executable)


@contextmanager
def started(
    python: str, program: str, job: dict[str, Any], cache: str
) -> Iterator[Iterator[Report]]:
    """The program's start, then a window for each `next`. In between it waits and uses no core."""
    command = [python, "-m", f"experiments.benchmark.{program}", json.dumps(job)]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "PYTHONPATH": path}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def reports() -> Iterator[Report]:
            for line in process.stdout or ():
                if line.startswith(MARK):
                    yield json.loads(line.removeprefix(MARK))
                    print(file=process.stdin, flush=True)
            sys.exit(f"Error: {program} failed on {' '.join(job['command'])}.")

        yield reports()


def job_of(work: Work, seconds: float, folder: str) -> tuple[Any, dict[str, Any]]:
    """The work's config, and what each program is told."""
    command = [*work.command.split(), *([] if work.whole else [ENDLESS, "eval.episodes=0"])]
    config = load_config(*command)
    job: dict[str, Any] = {
        "command": [*command, f"runs_root='{folder}'"],
        "config": to_dict(config),
    }
    job |= {"seconds": seconds, "seeds": work.seeds, "whole": work.whole}
    if not envs.describe(config.env, config.env_options).on_device:
        task = find_task(config.env)
        threads = 1 if task.suite in envs.CHEAP else min(cores(), config.num_envs)
        options = {k: x for k, x in config.env_options.items() if k not in NOT_ENVPOOLS}
        job["pool"] = {"task_id": task.id, "num_envs": config.num_envs, "num_threads": threads}
        job["pool"] |= options
    return config, job


def measure(
    name: str, work: Work, repeats: int, seconds: float, pythons: dict[str, str]
) -> Iterator[list[str]]:
    """`pythons` has the interpreter of each peer that is installed."""
    pythons = {"ours": sys.executable, **pythons}
    programs = [program for program in pythons if program in ("ours", work.peer)]
    starts = {program: list[float]() for program in programs}
    running, windows = {}, {program: list[Report]() for program in programs}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config, job = job_of(work, seconds, folder)

        def start(program: str, cache: str) -> Iterator[Report]:
            return stack.enter_context(started(pythons[program], program, job, cache))

        for program in [] if work.whole else programs:
            running[program] = start(program, folder)
            starts[program].append(next(running[program])["first_update"])
            next(running[program])  # Lets lazy imports and allocations finish.
        for repeat, program in itertools.product(range(repeats), programs):
            reports = start(program, f"{folder}/{repeat}") if work.whole else running[program]
            windows[program].append(next(reports))
        if work.warm_start:
            starts["ours"].append(next(start("ours", folder))["first_update"])
    operations = ceilings.operations_a_step(work.command.split()[0], config)
    emulation = f"{ceilings.emulation(config):,.0f}" if "pool" in job else "none"
    limits = f"{emulation}, {ceilings.matrix_rate(config.dtype) / operations:,.0f}"
    speeds = {program: [window["speed"] for window in windows[program]] for program in programs}
    ratio = f"{median(speeds['ours']) / median(speeds[programs[-1]]):.2f}x" * (len(programs) - 1)
    for program, speed in speeds.items():
        ours = program == "ours"
        yield [
            name * ours,
            "jaxcade" if ours else program,
            f"{median(speed):,.0f} ({min(speed):,.0f}-{max(speed):,.0f})",
            ratio * ours,
            ", ".join(f"{start:.1f} s" for start in starts[program]),
            f"{windows[program][-1]['memory'] / 1e9:.1f} GB",
            shares(windows[program]),
            limits * ours,
        ]


def shares(windows: list[Report]) -> str:
    if "collecting" not in windows[0]:
        return "not separable"
    keys = "emulation", "collecting", "logging"
    emulation, collecting, logging = (median(w.get(key, 0) for w in windows) for key in keys)
    parts = emulation, collecting - emulation, 1 - collecting - logging, logging
    return ", ".join(f"{part:.0%}" for part in parts[: 4 if logging else 3])


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade benchmark", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all of: {', '.join(WORKS)}, stand-in")
    parser.add_argument("--repeats", type=int, default=3, help="windows for each program")
    parser.add_argument("--seconds", type=float, default=2, help="the least length of a window")
    parser.add_argument("--rejax", metavar="PYTHON", help="of an environment that has rejax")
    arguments = parser.parse_args()
    names = arguments.works or [*WORKS, "stand-in"]
    if unknown := set(names) - {*WORKS, "stand-in"}:
        parser.error(f"there is no work {min(unknown)}. See --help.")
    if arguments.rejax and not shutil.which(arguments.rejax):
        parser.error(f"--rejax takes a Python interpreter, and {arguments.rejax} is none.")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Up to four processes share the GPU.
    print(f"{provenance()}\nMatrix products: {ceilings.matrix_rate('float32') / 1e9:,.0f} GFLOP/s")
    pythons = installed_peers() | ({REJAX: arguments.rejax} if arguments.rejax else {})
    if not arguments.rejax:
        print("Skipping rejax, whose Python --rejax names.")
    print(f"\n{HEAD}", flush=True)
    for name in filter(WORKS.__contains__, names):
        for row in measure(name, WORKS[name], arguments.repeats, arguments.seconds, pythons):
            print(line(row), flush=True)
    if "stand-in" in names:
        print("\nOn the stand-in for a GPU, the emulators work this share of the time:")
        for command in stand_in.COMMANDS:
            print(f"  {command}: {stand_in.busy_share(command):.0%}", flush=True)


if __name__ == "__main__":
    main()
