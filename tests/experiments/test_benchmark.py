"""The benchmark's machinery. No timing is asserted."""

import sys
from pathlib import Path

import pytest

from jaxcade import load_config
from experiments.benchmark import __main__ as benchmark
from experiments.benchmark import ceilings, device_report, stand_in
from experiments.benchmark.works import WORKS, Work


@pytest.mark.parametrize("name", WORKS)
def test_every_work_composes(name):
    algorithm, *overrides = WORKS[name].command.split()
    env = name.split("-")[1].replace("minatar", "minatar:").removeprefix("atari") or "qbert"
    assert env in load_config(algorithm, *overrides).env.lower()


def test_the_operations_of_a_ppo_step_by_hand():
    first, rest = 400 * 256 * 32, 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512
    forward, gradient = 2 * (first + rest), 2 * (2 * first + 3 * rest)
    counted = ceilings.operations_a_step("ppo", load_config("ppo"))
    assert counted == pytest.approx(forward + 4 * gradient, rel=0.03)


@pytest.mark.slow
def test_a_work_is_measured_and_an_absent_peer_is_skipped():
    work = Work("ppo env=CartPole xla_rollout=false wandb.mode=disabled", peer="not_installed")
    (row,) = benchmark.measure("small", work, repeats=1, seconds=0.1, pythons={})
    assert len(row) == len(benchmark.COLUMNS) and row[:2] == ["small", "jaxcade"] and not row[3]
    assert sum(int(share[:-1]) for share in row[6].split(", ")) == pytest.approx(100, abs=2)


@pytest.mark.slow
def test_the_stand_in_makes_the_emulators_wait_for_an_update_in_series():
    """The stated times alone bound this share: 82 ms of emulation, and 54 ms of learning."""
    assert 0 < stand_in.busy_share("ppo preset=throughput overlap=0 env_groups=1") < 82 / (82 + 53)


@pytest.mark.slow
def test_the_report_for_a_gpu_runs_on_a_cpu(monkeypatch):
    small = "--check", "pqn env=Pong width=0.25", "--time", "ppo-cartpole"
    monkeypatch.setattr(sys, "argv", ["", *small, "--learn", "ppo env=CartPole stop_return=50"])
    device_report.main()
    text = Path("build/gpu-report.md").read_text()
    assert "Device: cpu" in text and "| ppo-cartpole | jaxcade |" in text and "| reached |" in text


def test_the_report_for_a_gpu_stops_at_a_gradient_that_differs(monkeypatch):
    monkeypatch.setattr(device_report, "differences", lambda *_: [("ppo", float("nan"))])
    monkeypatch.setattr(sys, "argv", [""])
    with pytest.raises(SystemExit, match="disagree on ppo"):
        device_report.main()
