"""Nothing is lost without a word, and nothing that came with a run is executed."""

import os
import signal
import subprocess
from pathlib import Path
from shutil import rmtree

import pytest
from helpers import (
    command,
    edit,
    forget_modules,
    last_checkpoint,
    tiny,
    tool,
    toy,
    train_tiny,
    write,
)

from jaxcade import RunError, load_run
from experiments.report.results import load
from jaxcade.runs.checkpoints import Checkpoints
from jaxcade.training import Training


def contents():
    return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}


def test_a_stopped_run_without_its_checkpoints_is_never_overwritten():
    arguments = "resume=auto", "total_steps=1e5", "stop_return=5"
    run = train_tiny("ppo", *arguments)
    rmtree(run.folder / "checkpoints")
    before = contents()
    assert train_tiny("ppo", *arguments).folder == run.folder
    with pytest.raises(RunError, match=r"checkpoints are gone.*resume=fresh"):
        train_tiny("ppo", *arguments, "stop_return=400")
    assert contents() == before
    beside = train_tiny("ppo", *arguments, "resume=fresh")
    assert train_tiny("ppo", *arguments, "stop_return=6").folder == beside.folder != run.folder


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_every_stop_signal_saves(number, monkeypatch):
    record = Training.record

    def signalling(self, *arguments):
        record(self, *arguments)
        if self.step == 96:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Training, "record", signalling)
    with pytest.raises(SystemExit) as ended:
        train_tiny("ppo", "run_dir=run")
    assert ended.value.code == 128 + number and last_checkpoint("run")[1]["step"] == 96
    assert load_run("run").summary["reason"] == number.name


def test_a_best_policy_never_comes_from_steps_that_were_lost(monkeypatch):
    evaluated = "run_dir=run", "eval={episodes:1,every_steps:64}", "log.every_steps=4096"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Training, "_write_row", lambda self: 1 / 0)
        train_tiny("ppo", *evaluated)
    assert last_checkpoint("run")[1]["step"] == 64 == Checkpoints(Path("run"))._of_best("step", 0)
    for path in Path("run").glob("checkpoints/state-*"):
        path.unlink()
    edit("run/summary.json", '"checkpoint_step": 64', '"checkpoint_step": 0')  # As in format 1.
    train_tiny("ppo", "run_dir=run", "stop_step=32", "eval.episodes=1")
    assert Checkpoints(Path("run"))._of_best("step", 0) == 32


def test_lost_settings_and_lost_metrics_are_named(capsys):
    often = "run_dir=runs/a", "log.every_steps=32"
    run = train_tiny("ppo", *often, "stop_step=64")
    for name in ("config.yaml", "metrics.jsonl"):
        (run.folder / name).unlink()
    with pytest.raises(RunError, match=r"lost its config\.yaml"):
        train_tiny("ppo", *often, "gamma=0.5")
    train_tiny("ppo", *often)
    assert "lost its rows from step 0 to 64" in capsys.readouterr().out
    assert load_run(run.folder).config.gamma == 0.99
    assert "lack steps 0 to 64" in load([Path("runs")], None, False)[1][0]


@pytest.mark.slow
def test_a_sweep_trains_on_when_nobody_reads_its_output():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("ppo", "-m", *tiny("ppo", "seed=0,1,2")), **pipes) as job:
        job.stdout.readline()
        job.stdout.close()
        assert job.stderr.read() == b"" and job.wait() == 0
    statuses = [load_run(folder).summary["status"] for folder in Path().glob("runs/ppo/*/*/*")]
    assert statuses == ["finished"] * 3


PAYLOAD = "import pathlib; pathlib.Path('executed').touch()\n"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("config.yaml", "env: CartPole", "env: gymnasium:theirs.helper:CartPole-v1"),
        ("config.yaml", "env: CartPole", "env: gymnasium:theirs/helper.py:CartPole-v1"),
        ("config.yaml", "env: CartPole", "env: Gymnasium:theirs:CartPole-v1"),
        ("config.yaml", "network: mlp", "network: theirs.helper:Mine"),
        ("summary.json", '"algorithm_file": "ppo"', '"algorithm_file": "theirs.helper"'),
        ("summary.json", '"algorithm_file": "ppo"', '"algorithm_file": "theirs/helper.py"'),
    ],
)
@pytest.mark.parametrize("folder", ["theirs", "theirs/runs/seed0"])
def test_code_that_came_with_a_run_is_imported_only_on_trust(folder, file, old, new):
    train_tiny("ppo", f"run_dir={folder}", "stop_step=64")
    write("theirs/__init__.py", PAYLOAD)
    write(
        "theirs/helper.py",
        f"{PAYLOAD}from algos.ppo import Config\nfrom own_layers import Plain as Mine",
    )
    edit(f"{folder}/{file}", old, new)
    assert "ppo" in tool("runs", "theirs") and "same" in tool("diff", folder, folder)
    assert load([Path("theirs")], None, False)[0]
    for arguments in (["evaluate", folder], ["diff", folder]):
        with pytest.raises(SystemExit, match="--trust"):
            tool(*arguments)
    with pytest.raises(RunError, match="trust=True"):
        load_run(folder).policy()
    assert not Path("executed").exists()
    assert load_run(folder, trust=True).config.seed == 0 and Path("executed").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("env: CartPole", "env: gymnasium:theirs.helper:CartPole"),
        ("network: mlp", "network: theirs.helper:Mine"),
    ],
)
def test_resuming_someone_elses_run_imports_nothing_of_theirs(old, new):
    train_tiny("ppo", "run_dir=theirs/run", "stop_step=64")
    write("theirs/helper.py", PAYLOAD)
    edit("theirs/run/config.yaml", old, new)
    with pytest.raises(RunError, match=r"theirs.helper"):
        train_tiny("ppo", "run_dir=theirs/run", "resume=continue")
    assert not Path("executed").exists()


def test_ones_own_modules_need_no_trust():
    write("envs/toys.py", "import toy_envs")
    write("lab/mine.py", "import neighbour\nfrom algos.ppo import Config, train")
    write("lab/neighbour.py", "")
    tool("lab/mine.py", *tiny("ppo", "env=gymnasium:envs/toys.py:Cue"))
    forget_modules()
    assert "Game 1" in tool("evaluate", *Path().glob("runs/mine/*/*/seed0"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hidden=[1000000,1000000]"], r"weights.*Lower hidden=\[1000000, 1000000\]"),
        ([toy("Huge"), "rollout_steps=4096"], "One observation .* takes 40.0 MB.*MultiDiscrete"),
    ],
)
def test_what_cannot_fit_names_its_true_cause(arguments, message):
    with pytest.raises(RunError, match=message):
        train_tiny("ppo", *arguments)
