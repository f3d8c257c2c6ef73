"""Run folders of every released format load, evaluate and resume. Never rewrite these files."""

import dataclasses
import shutil
from statistics import fmean

import pytest
from helpers import ROOT, algorithm, last_checkpoint, same

from jaxcade import load_run
from jaxcade.runs.folder import FORMAT

RUNS = sorted(ROOT.glob("tests/formats/*/*"))


def test_each_format_has_its_runs():
    assert {int(run.parent.name) for run in RUNS} == set(range(1, FORMAT + 1))


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_kept_run_loads_evaluates_and_resumes(folder):
    run = load_run(shutil.copytree(folder, "run"))
    summary, rows, policy = run.summary, run.metrics, run.policy()
    assert last_checkpoint("run")[1]["step"] == summary["step"] == rows[-1]["step"] == 256
    assert fmean(run.evaluate()) == pytest.approx(summary["eval_return"], rel=1e-3)
    assert same(run.policy("best"), policy)

    config = dataclasses.replace(run.config, stop_step=None, resume="continue")
    resumed = algorithm(summary["algorithm"]).train(config)
    assert resumed.folder == run.folder and resumed.summary["status"] == "finished"
    assert resumed.metrics[: len(rows)] == rows and not same(resumed.policy(), policy)
