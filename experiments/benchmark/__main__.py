"""Times jaxcade and its peers in turn on the same work. Peers that are absent are skipped."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any

import envs
from jaxcade import load_config
from envs.names import find_task
from envs.pool import NOT_ENVPOOLS
from experiments.benchmark import ceilings, overlap
from experiments.benchmark.meter import MARK
from experiments.benchmark.works import ENDLESS, WORKS, Work
from jaxcade.config import to_dict
from jaxcade.distributed.machine import cores
from jaxcade.runs.provenance import provenance

Report = dict[str, float]
COLUMNS = (
    *("Work", "Program", "Steps/s (range)", "Ratio", "First update: cold, warm", "Peak memory"),
    *("Emulation, inference, learning, logging", "Ceilings: emulation, arithmetic"),
)


@contextmanager
def started(program: str, job: dict[str, Any], cache: str) -> Iterator[Iterator[Report]]:
    """The program's start, then a window for each `next`. In between it waits and uses no core."""
    command = [sys.executable, "-m", f"experiments.benchmark.{program}", json.dumps(job)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def reports() -> Iterator[Report]:
            for line in process.stdout or ():
                if line.startswith(MARK):
                    yield json.loads(line.removeprefix(MARK))
                    print(file=process.stdin, flush=True)
            sys.exit(f"Error: {program} failed on {' '.join(job['command'])}.")

        yield reports()


def measure(name: str, work: Work, repeats: int, seconds: float) -> Iterator[list[str]]:
    algorithm, *overrides = work.command.split()
    config = load_config(algorithm, *overrides, ENDLESS)
    task = find_task(config.env)
    threads = 1 if task.suite in envs.CHEAP else min(cores(), config.num_envs)
    pool = {"task_id": task.id, "num_envs": config.num_envs, "num_threads": threads}
    programs = ["ours", *([work.peer] if work.peer and importlib.util.find_spec(work.peer) else [])]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        job = {
            "command": [algorithm, *overrides, ENDLESS, "eval.episodes=0", f"runs_root='{folder}'"],
            "config": to_dict(config),
            "pool": pool | {k: x for k, x in config.env_options.items() if k not in NOT_ENVPOOLS},
            "seconds": seconds,
        }
        running, starts, windows = {}, {}, {program: list[Report]() for program in programs}
        for program in programs:
            running[program] = stack.enter_context(started(program, job, folder))
            starts[program] = [next(running[program])["first_update"]]
            next(running[program])  # Lets lazy imports and allocations finish.
        for _ in range(repeats):
            for program in programs:
                windows[program].append(next(running[program]))
        if work.warm_start:
            with started("ours", job, folder) as again:
                starts["ours"].append(next(again)["first_update"])
    arithmetic = ceilings.matrix_rate(config.dtype) / ceilings.operations_a_step(algorithm, config)
    limits = f"{ceilings.emulation(config):,.0f}, {arithmetic:,.0f}"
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
    parser.add_argument("works", nargs="*", help=f"by default all of: {', '.join(WORKS)}, overlap")
    parser.add_argument("--repeats", type=int, default=3, help="windows for each program")
    parser.add_argument("--seconds", type=float, default=2, help="the least length of a window")
    arguments = parser.parse_args()
    names = arguments.works or [*WORKS, "overlap"]
    if unknown := set(names) - {*WORKS, "overlap"}:
        parser.error(f"there is no work {min(unknown)}. See --help.")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Up to four processes share the GPU.
    print(f"{provenance()}\nMatrix products: {ceilings.matrix_rate('float32') / 1e9:,.0f} GFLOP/s")
    for peer in sorted({work.peer for work in WORKS.values() if work.peer}):
        if not importlib.util.find_spec(peer):
            print(f"Skipping {peer}, which `pip install -e '.[peers]'` installs.")
    print(f"\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for name in filter(WORKS.__contains__, names):
        for row in measure(name, WORKS[name], arguments.repeats, arguments.seconds):
            print(f"| {' | '.join(row)} |", flush=True)
    if "overlap" in names:
        each = 1000 * overlap.WAIT * overlap.ENVS * overlap.STEPS
        print(f"\nA cycle in which emulation, inference and learning each wait {each:.0f} ms:")
        for settings in overlap.SETTINGS:
            print(f"  {settings}: {1000 * overlap.cycle_seconds(settings):.0f} ms", flush=True)


if __name__ == "__main__":
    main()
