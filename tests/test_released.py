"""Algorithm files and run folders of the first release. Never rewrite those in tests/released."""

import shutil
from pathlib import Path
from statistics import fmean

import pytest
from helpers import ROOT, edit, tiny, tool, train_tiny

from jaxcade import RunError, load_config, load_run
from experiments.report.results import load
from jaxcade.runs.earlier import EarlierRun, Request
from jaxcade.runs.identity import identify

RELEASED = ROOT / "tests/released"
NAMES = sorted(path.stem for path in RELEASED.glob("algos/*.py"))
TYPED = "eval.episodes=2", "log.every_steps=128"


def test_all_six_are_kept():
    assert NAMES == ["ddpg", "ppg", "ppo", "rainbow", "reinforce", "selfplay"]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_runs_unchanged_and_gives_its_old_result(name):
    shutil.copy(RELEASED / f"algos/{name}.py", f"old_{name}.py")
    tool(f"old_{name}.py", *tiny(name, *TYPED, "seed=1"))
    (folder,), (kept,) = (
        Path().glob("runs/old_*/*/*/seed1"),
        RELEASED.glob(f"folders/{name}/*/*/seed1"),
    )
    run, old = load_run(folder), load_run(kept)
    assert run.summary["train_return"] == pytest.approx(old.summary["train_return"], rel=1e-3)
    assert fmean(run.evaluate()) == run.summary["eval_return"]
    assert name != "selfplay" or (run.summary["league"] and run.policy(snapshot=2))


@pytest.mark.parametrize("name", NAMES)
def test_released_runs_load_evaluate_report_and_go_on_in_their_folders(name):
    shutil.copytree(RELEASED / "folders" / name, f"runs/{name}")
    stopped, finished = map(load_run, sorted(Path().glob("runs/*/*/*/seed?")))
    for run in (stopped, finished):
        assert fmean(run.evaluate()) == pytest.approx(run.summary["eval_return"], rel=1e-3)
    assert len(load([Path("runs")], "eval_return", unfinished=True)[0]) == 2
    with pytest.raises(RunError, match=r"format 1.*resume=continue"):
        train_tiny(name, *TYPED, "resume=auto")

    rows, final = stopped.metrics, finished.metrics
    for seed in range(3):
        train_tiny(name, *TYPED, "resume=continue", f"seed={seed}")
    assert len(list(Path().glob("runs/*/*/*/seed*"))) == 3 and finished.metrics == final
    assert stopped.summary["status"] == "finished" and stopped.metrics[: len(rows)] == rows
    assert train_tiny(name, *TYPED, "resume=auto", "seed=1").folder == finished.folder
    assert [r.method for r in load([Path("runs")], "eval_return", False)[0]] == [name] * 3


def test_a_released_run_is_found_after_its_defaults_have_changed(monkeypatch):
    shutil.copytree(RELEASED / "folders/ppo", "runs/ppo")
    monkeypatch.setattr(
        "jaxcade.launch.recipes.CONF", shutil.copytree(ROOT / "conf", Path("newer"))
    )
    edit("newer/ppo.yaml", "classic: &classic\n", "classic: &classic\n  gamma: 0.9\n")
    (folder,) = Path().glob("runs/*/*/*/seed0")
    assert train_tiny("ppo", *TYPED, "resume=continue", "clip=0.3").folder != folder.resolve()
    run = train_tiny("ppo", *TYPED, "resume=continue")
    assert run.folder == folder.resolve() and run.config.gamma == 0.99


@pytest.mark.parametrize("more", [(), ("env_options.img_height=70",)])
def test_a_released_run_is_found_although_its_presets_frames_have_changed(more):
    config = load_config("ppo", "env=Pong", "preset=fast", *more)
    run = EarlierRun(ROOT / "tests/released/fast_pong", Request(config, identify(config)))
    assert "env_options.img_height" in run.differences()
    assert run.is_asked_for == (not more)
