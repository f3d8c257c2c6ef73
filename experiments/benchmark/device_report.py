"""Checks this machine's device against its CPU, times it, and trains Pong on it for a while."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import envs
from jaxcade import load_config, load_run
from experiments.benchmark import __main__ as benchmark
from experiments.benchmark.works import WORKS
from jaxcade.distributed.accelerator import describe_device
from jaxcade.launch.algorithms import policy_template
from jaxcade.launch.command import short_errors
from jaxcade.launch.overrides import quoted
from jaxcade.optimize import gradient
from jaxcade.runs.files import write_text
from jaxcade.runs.provenance import provenance

CHECKED = "ppo env=Pong", "ppo env=Pong network=impala", "pqn env=Pong", "rainbow env=Pong"
TIMED = "ppo-atari", "ppo-atari-throughput", "rainbow-atari", "ppo-minatar-8"
LEARNED = "ppo env=Pong preset=throughput stop_return=18"
TOLERANCE = 0.03  # A GPU multiplies float32 matrices with ten bits of precision.
BATCH = 16


def gradient_of(command: str) -> np.ndarray:
    """Of the network's outputs, for weights and frames that are the same on every device."""
    config, rng = load_config(*command.split()), np.random.default_rng(0)
    spec = envs.describe(config.env, config.env_options).spec

    def weights(x: jax.Array) -> np.ndarray:
        inputs = np.prod(x.shape[:-1]) if x.ndim > 1 else 100
        return rng.normal(0, inputs**-0.5, x.shape).astype(x.dtype)

    policy = jax.tree.map(np.ones_like, jax.tree.map(weights, policy_template(config)))
    policy = policy.with_params(jax.tree.map(weights, policy.params))
    pairs = zip(spec.observation_shapes, spec.frame, strict=True)
    frames = tuple(rng.integers(256, size=(BATCH, *s)).astype(part.dtype) for s, part in pairs)

    def loss(policy: Any, frames: Any) -> Any:
        outputs = jax.tree.leaves(policy(frames))
        return sum(((x - 1) ** 2).reshape(len(x), -1).mean(1) for x in outputs), {}

    grads, _ = jax.jit(lambda policy, frames: gradient(loss, policy, frames, jnp.ones(BATCH)))(
        policy, frames
    )
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(grads)])


def differences(commands: list[str], folder: Path) -> Iterator[tuple[str, float]]:
    """The CPU computes in a process of its own, as layers take their form from the backend."""
    path, source = folder / "cpu.npz", f"import {__spec__.name} as m, numpy, sys"
    program = f"{source}; numpy.savez(sys.argv[1], *map(m.gradient_of, sys.argv[2:]))"
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program, path, *commands], env=on_cpu, check=True)
    with np.load(path) as saved:
        for command, expected in zip(commands, saved.values(), strict=True):
            yield (
                command,
                float(np.linalg.norm(gradient_of(command) - expected) / np.linalg.norm(expected)),
            )


def learning(command: str, seconds: float, folder: Path) -> str:
    words = [*command.split(), "eval.episodes=0", f"run_dir={quoted(folder / 'run')}"]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", f"algos.{words[0]}", *words[1:]]) as process:
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.terminate()  # It saves, and stops.
    run, took = load_run(folder / "run"), time.perf_counter() - start
    summary, scores = run.summary, [r["recent_return"] for r in run.metrics if "recent_return" in r]
    outcome = (
        "reached"
        if summary["reason"] == "stop_return"
        else f"**not reached** ({summary['reason']})"
    )
    score = f"{scores[-1]:.1f}" if scores else "none"
    return f"| `jaxcade {command}` | {outcome} | {took:.0f} | {summary['step']:,} | {score} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("build/gpu-report.md"), metavar="FILE")
    add("--check", nargs="+", default=CHECKED, metavar="COMMAND", help="networks to compare")
    add("--time", nargs="+", default=TIMED, choices=WORKS, metavar="WORK", help="of the benchmark")
    add("--learn", default=LEARNED, metavar="COMMAND", help="a run with a stop_return")
    add("--seconds", type=float, default=150, help="the most that this run may take")
    arguments, lines = parser.parse_args(), list[str]()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the GPU.

    def note(*more: str) -> None:
        """The file is whole so far, whatever fails later."""
        lines.extend(more)
        print(*more, sep="\n", flush=True)
        write_text(arguments.out, "\n".join(lines) + "\n")

    with short_errors(), tempfile.TemporaryDirectory() as folder:
        device = describe_device()
        versions = ", ".join(f"{name} {x}" for name, x in provenance()["versions"].items())
        note(
            f"{device} Versions: {versions}.",
            "",
            "| Gradient | Relative to the CPU's |",
            "|---|---|",
        )
        for command, difference in differences(arguments.check, Path(folder)):
            note(f"| `{command}` | differs by {difference:.1e} |")
            if not difference < TOLERANCE:
                sys.exit(f"Error: the device and the CPU disagree on {command}. Please report it.")
        note("", benchmark.HEAD)
        pythons = benchmark.installed_peers()
        for name in arguments.time:
            note(*map(benchmark.line, benchmark.measure(name, WORKS[name], 3, 2, pythons)))
        note("", "| Command | Its stop_return | Seconds | Steps | Score |", "|---|---|---|---|---|")
        note(learning(arguments.learn, arguments.seconds, Path(folder)))
    print(f"Written to {arguments.out}, for docs/performance.md.")


if __name__ == "__main__":
    main()
