"""Two virtual devices in one process, and two real processes on loopback."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from helpers import QUIET, assert_close, command, last_checkpoint, tiny, train_tiny, wait_for

from jaxcade import load_run

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": "2"}


@contextmanager
def two_processes(name, *arguments, environment=()):
    with socket.create_server(("127.0.0.1", 0)) as server:
        shared = (
            "distributed.processes=2",
            "distributed.coordinator={}:{}".format(*server.getsockname()),
        )
    with ExitStack() as stack:
        processes = []
        for number in range(2):
            own = f"distributed.process_id={number}", f"run_dir=run{number}"
            process = subprocess.Popen(
                command(name, *arguments, *shared, *own),
                env=os.environ | dict(environment),
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def finish(processes):
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def test_two_devices_update_as_one_does_and_their_checkpoint_resumes_on_one():
    arguments = "env=Breakout", "width=0.125", "optimizer=adam", "stop_step=128"
    subprocess.run(
        command("ppg", *tiny("ppg", *arguments, "devices=2", "run_dir=two")),
        env=os.environ
        | TWO_DEVICES
        | {
            "XLA_FLAGS": os.environ["XLA_FLAGS"] + " --xla_dump_to=dump --xla_dump_hlo_as_text",
            "JAX_ENABLE_COMPILATION_CACHE": "0",
        },
        check=True,
    )
    for name in ("update", "aux_update"):  # Each device has half a minibatch, and they add up.
        (path,) = Path("dump").glob(f"*.jit_{name}.*after_optimizations.txt")
        assert "all-reduce" in path.read_text() and "f32[8,5,6," in path.read_text()
    one = train_tiny("ppg", *arguments)
    states = [last_checkpoint(folder)[0] for folder in ("two", one.folder)]
    learned = [{k: x for k, x in state.items() if "notes" not in k} for state in states]
    assert_close(*learned, atol=2e-4, rtol=1e-3)
    assert train_tiny("ppg", *arguments, "stop_step=160", "run_dir=two").summary["step"] == 160


@pytest.mark.slow
def test_two_processes_update_as_one_does_and_only_the_first_writes():
    with two_processes("ppg", *tiny("ppg")) as processes:
        assert finish(processes)[0] == [0, 0]
    assert list(Path().iterdir()) == [Path("run0")]
    one, two = train_tiny("ppg", "env_groups=2"), load_run("run0")
    assert_close(two.policy(), one.policy(), atol=1e-4)
    assert two.summary["train_return"] == one.summary["train_return"]
    with two_processes("ppg", *tiny("ppg")) as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0] and "already finished" in outputs[0]


@pytest.mark.slow
def test_two_processes_stop_together_on_a_signal_then_resume_and_learn():
    arguments, metrics = (*QUIET, "env=CartPole", "eval.episodes=0"), Path("run0/metrics.jsonl")
    with two_processes("ppo", *arguments, "devices=2", environment=TWO_DEVICES) as processes:
        wait_for(lambda: metrics.exists() and metrics.stat().st_size, processes[0])
        processes[1].send_signal(signal.SIGTERM)
        assert finish(processes)[0] == [128 + signal.SIGTERM] * 2
    step = load_run("run0").summary["step"]
    with two_processes("ppo", *arguments, "stop_return=200") as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0] and f"Resuming at step {step:,}" in outputs[0]
    assert load_run("run0").summary["reason"] == "stop_return"
    assert sum(load_run("run0").evaluate(5)) > 5 * 150


@pytest.mark.slow
def test_a_league_with_memory_is_the_same_on_two_processes():
    league = "lstm=4", "sequence_steps=4"
    with two_processes("selfplay", *tiny("selfplay", *league)) as processes:
        assert finish(processes)[0] == [0, 0]
    one, two = train_tiny("selfplay", *league, "env_groups=2"), load_run("run0")
    assert_close(two.policy(), one.policy(), atol=1e-4)
    assert two.summary["league"] == one.summary["league"]
