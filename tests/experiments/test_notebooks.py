"""Real kernels, and what a run offers there."""

import functools
from pathlib import Path

import nbformat
import numpy as np
import pytest
from helpers import ROOT, same, tiny, toy, train_tiny
from nbclient import NotebookClient

from jaxcade import EnvError, RunError, load_config, load_run
from algos import ppo
from jaxcade.runs.folder import read_source
from jaxcade.runs.identity import identify

INTERRUPTED = """
import os, signal, threading, time, pathlib

def interrupt():
    log = pathlib.Path("cut/metrics.jsonl")
    while not (log.exists() and log.stat().st_size):
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGINT)

os.chdir(os.makedirs("elsewhere") or "elsewhere")
threading.Thread(target=interrupt).start()
quiet = "env=CartPole", "wandb.mode=disabled", "eval.episodes=0"
cut = ppo.train(load_config("ppo", *quiet, "total_steps=1e9", "run_dir=cut"))
assert cut.summary["reason"] == "SIGINT" and len(cut.evaluate(2)) == 2
assert ppo.train(load_config("ppo", *quiet, "total_steps=2048")).summary["status"] == "finished"

ppo.loss = kl_penalty
try:
    ppo.train(config)
except Exception as error:
    print(error)
"""


IN_A_CELL = """
import dataclasses
from flax import nnx
from jaxcade.session import open_training

SCALE = 1.0

class MyTorso(nnx.Module):
    def __init__(self, shapes, rngs):
        self.layer = nnx.Linear(shapes[0][0], 8, rngs=rngs)

    def __call__(self, observation):
        return SCALE * self.layer(observation[0])

@dataclasses.dataclass(frozen=True)
class OwnConfig(ppo.Config):
    repeats: int = 2

def train(config):
    with open_training(config, ppo.act) as training:
        state = training.restore(ppo.init)
        while training.unfinished():
            rollout = training.collect(state.policy)
            for _ in range(config.repeats):
                state, metrics = ppo.update(config, state, rollout)
            training.record(state, metrics)
    return training.run

own = load_config(OwnConfig, *TINY, "resume=auto", network=MyTorso, runs_root="own")
"""
RESUMES = """
SCALE = 2.0
try:
    train(own)
except Exception as error:
    assert "<MyTorso>" in str(error), error
SCALE = 1.0
assert load_run(first.folder).summary["step"] == 64
assert train(own).folder == first.folder and len(load_run(first.folder).evaluate(1)) == 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", ["experiments", "tests/released"])
def test_the_tutorial_runs_and_its_kernel_survives_an_interrupt(path):
    notebook = nbformat.read(ROOT / path / "tutorial.ipynb", as_version=4)
    notebook.cells[-1].source = notebook.cells[-1].source.replace("range(32)", "range(2)")
    start = "first = train(dataclasses.replace(own, stop_step=64))"
    cells = f"TINY = {tiny('ppo')}", IN_A_CELL, start, IN_A_CELL, RESUMES, INTERRUPTED
    notebook.cells += map(nbformat.v4.new_code_cell, cells)
    NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data for data in shown)
    for tag in ("<table", "<video"):
        assert any(tag in data.get("text/html", "") for data in shown)
    assert "steps/s" in str(notebook) and "algos.ppo.loss has been replaced" in str(outputs[-1])
    names = sorted(path.name for path in Path("runs").glob("ppo*"))
    assert len(names) == 2 and names[0] == "ppo" and names[1].startswith("ppo+kl_penalty-")
    (folder,) = Path().glob("own/own/CartPole/*/seed0")
    assert "SCALE * self.layer" in read_source(folder)["<MyTorso>"]
    with pytest.raises(RunError, match="folder, algorithm=OwnConfig"):
        load_run(folder).evaluate()


WEIGHT = 1.0


def penalised(config, policy, batch, power=1):
    loss, metrics = ppo.loss(config, policy, batch)
    return loss + WEIGHT * metrics["entropy"] ** power, metrics


def test_a_changed_loss_or_a_value_that_it_reads_makes_another_variant(monkeypatch):
    def variant(loss):
        return identify(config, loss).variant

    config = load_config("ppo", *tiny("ppo", "resume=auto"))
    stock, first = ppo.train(config), ppo.train(config, penalised)
    monkeypatch.setitem(globals(), "WEIGHT", 9.0)
    second = ppo.train(config, penalised)
    assert len({run.summary["variant"] for run in (stock, first, second)}) == 3
    assert not same(stock.policy(), first.policy()) and not same(first.policy(), second.policy())
    assert variant(penalised) == second.summary["variant"]
    assert len({variant(functools.partial(penalised, power=power)) for power in (1, 2, 2)}) == 2


@pytest.mark.slow
def test_a_run_acts_on_the_envs_own_observations_in_its_own_units():
    aim = train_tiny("ppo", toy("Aim"))
    mean = aim.policy()((np.float32([[0.5]]),)).pi.mean[0]
    np.testing.assert_allclose(aim.act([0.5]), 4 + 2 * mean, rtol=1e-5)
    assert aim.act([0.5], greedy=False) != aim.act([0.5], greedy=False)
    with pytest.raises(EnvError, match="has the shape"):
        aim.act([0.5, 1])
    pong = train_tiny("ppo", "env=Pong", "width=0.125", "total_steps=32")
    assert pong.act(np.zeros((4, 84, 84), np.uint8)) in range(6)
    assert train_tiny("ppo", "env=FrozenLake", "total_steps=32").act(3) in range(4)
