"""The jobs of a sweep on a JAX env, in one compiled program."""

import os
import re
import signal
from pathlib import Path

import pytest
from helpers import ROOT, assert_close, same, slow_but, tiny, tool, train_tiny, write

from jaxcade import RunError, load_config, load_run, train_sweep
from jaxcade.distributed import jobs

CARTPOLE = "env=jax:CartPole"
PENDULUM = "env=jax:Pendulum", "env_options.max_episode_steps=12"
TWO_RATES = "seed=0,1", "learning_rate=1e-3,3e-3"


def sweep(name, *overrides, file=None):
    words = {}
    for word in tiny(name, CARTPOLE, *overrides):  # The last of a key counts, in its own place.
        words.pop(key := word.partition("=")[0], None)
        words[key] = word
    return train_sweep(file or name, *words.values())


@pytest.mark.parametrize("name", slow_but(["ppo", "pqn", "rainbow", "ddpg"], "ppo"))
def test_each_job_equals_the_same_job_alone(name, capsys):
    brief = "total_steps=128", "eval.episodes=2", *PENDULUM * (name == "ddpg")
    runs = sweep(name, *brief, *TWO_RATES)
    assert "Training 4 jobs together" in (said := capsys.readouterr().out) and "apart" not in said
    assert "one by one" not in said and len({run.summary["id"] for run in runs}) == 4
    assert [(run.config.seed, run.config.learning_rate) for run in runs[1:3]] == [
        (0, 3e-3),
        (1, 1e-3),
    ]
    assert not same(runs[2].policy(), runs[3].policy())
    alone = train_tiny(name, CARTPOLE, *brief, "seed=1", "learning_rate=3e-3")
    assert_close(runs[3].policy(), alone.policy(), atol=1e-4)
    for key in ("train_return", "eval_return", "step"):
        assert runs[3].summary[key] == pytest.approx(alone.summary[key], rel=1e-3)
    assert runs[3].metrics[-1]["loss"] == pytest.approx(
        alone.metrics[-1]["loss"], rel=1e-3, abs=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "rainbow"])
def test_a_group_resumes_bit_for_bit_after_a_signal_and_a_job_also_elsewhere(name, monkeypatch):
    whole, record = sweep(name, *TWO_RATES, "runs_root=whole"), jobs.JobsTraining.record

    def signalling(self, *arguments):
        if self.collector.step == 96:
            os.kill(os.getpid(), signal.SIGINT)
        record(self, *arguments)

    monkeypatch.setattr(jobs.JobsTraining, "record", signalling)
    for root in ("runs", "other"):
        assert [run.summary["step"] for run in sweep(name, *TWO_RATES, f"runs_root={root}")] == [
            96
        ] * 4
    assert all(
        same(a.policy(), b.policy()) for a, b in zip(whole, sweep(name, *TWO_RATES), strict=True)
    )

    first = "runs_root=other", "seed=0", "learning_rate=1e-3", "resume=auto"
    train_tiny(name, CARTPOLE, *first, "stop_step=160")  # Now it stands apart from the other three.
    for a, b in zip(whole, sweep(name, *TWO_RATES, "runs_root=other"), strict=True):
        assert_close(a.policy(), b.policy(), atol=2e-3)


def test_a_job_that_diverges_or_stops_harms_no_other():
    clean = sweep("ppo", *TWO_RATES, "runs_root=clean")
    with pytest.raises(RunError, match=r"2 of 4 jobs failed.*diverged"):
        sweep("ppo", "seed=0,1", "learning_rate=1e-3,1e38", "log.every_steps=32")
    runs = [load_run(path) for path in Path().glob("runs/*/*/*/seed1")]
    by_status = {run.summary["status"]: run for run in runs}
    assert by_status.keys() == {"finished", "failed"} and same(
        by_status["finished"].policy(), clean[2].policy()
    )
    stopped = sweep("ppo", *TWO_RATES, "runs_root=stopped", "stop_return=1")
    assert len({run.summary["step"] for run in stopped}) > 1 or stopped[0].summary["step"] < 512


@pytest.mark.slow
def test_a_setting_that_the_code_branches_on_makes_separate_groups(capsys):
    runs = sweep("ppo", "seed=0,1", "max_grad_norm=0.5,0.01", "total_steps=64", "resume=fresh")
    said = capsys.readouterr().out
    assert (
        "differ in max_grad_norm run apart" in said and said.count("Training 2 jobs together") == 2
    )
    assert len(runs) == len(list(Path().glob("runs/*/*/*/*"))) == 4


def test_uncompiled_code_that_could_mix_the_jobs_makes_them_run_one_by_one(capsys):
    text = (ROOT / "algos/ppo.py").read_text()
    line = "            rollout = training.collect(state.policy)\n"
    centring = (
        "            rollout = rollout._replace(reward=rollout.reward - rollout.reward.mean())\n"
    )
    write("mine.py", text.replace(line, line + centring))
    runs = sweep("ppo", "seed=0,1", "total_steps=64", file="mine.py")
    number = text[: text.index(line)].count("\n") + 2
    assert (
        f"one by one, as it uses an array outside a `@compiled` function in line {number} of mine"
        in capsys.readouterr().out
    )
    assert [run.summary["status"] for run in runs] == ["finished"] * 2


@pytest.mark.slow
def test_a_group_is_as_large_as_memory_allows(monkeypatch, capsys):
    monkeypatch.setattr(jobs, "free_memory", lambda: 25_000)
    assert len(sweep("ppo", "seed=range(6)", "total_steps=32")) == 6
    sizes = [int(n) for n in re.findall(r"Training (\d+) jobs", capsys.readouterr().out)]
    assert sizes[0] == 6 == sum(sizes[1:]) and len(sizes) > 2


def test_the_command_line_trains_together_and_skips_what_has_finished():
    words = [word for word in tiny("ppo") if word != "env=CartPole"]
    assert "Training 4 jobs together" in tool("ppo", "-m", CARTPOLE, *words, *TWO_RATES)
    again = tool("ppo", "-m", CARTPOLE, *words, "seed=0,1,2,3", TWO_RATES[1])
    assert again.count("already finished") == 4 and "Training 4 jobs together" in again


@pytest.mark.slow
def test_a_search_finds_the_better_rate_resumes_and_writes_a_preset(monkeypatch):
    quiet = "wandb.mode=disabled", "log.tensorboard=false", "eval.episodes=4", "eval.greedy=false"
    space = "learning_rate=tag(log,interval(1e-6,3e-2))", "--trials=6", "--seeds=2", "--batch=3"
    words = "search", "ppo", "env=jax:own_jax_envs:Walk", "total_steps=3000", *quiet, *space
    record = jobs.JobsTraining.record

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            jobs.JobsTraining,
            "record",
            lambda *a: record(*a) or os.kill(os.getpid(), signal.SIGTERM),
        )
        tool(*words)
    said = tool(*words, "--fresh-seeds=6")
    assert said.count("Resuming at step") == 6 and len(re.findall(r"Trial \d", said)) == 6
    (path,) = Path().glob("runs/searches/*/best.yaml")
    config = load_config("ppo", "env=jax:own_jax_envs:Walk", f"preset={path}")
    tried = re.findall(r"Trial \d: learning_rate=(\S+): (\S+)", said)
    scores = {float(rate): float(score) for rate, score in tried}
    assert scores[config.learning_rate] == max(scores.values()) > scores[min(scores)]
    assert config.total_steps == 3000
    assert {p.name for p in path.parent.glob("trials/*/*/*/*")} == {"seed100", "seed101"}
    fresh = [load_run(p).summary["eval_return"] for p in path.parent.glob("best/*/*/*/seed?")]
    assert len(fresh) == 6 and f"Mean of 6 seed(s): {sum(fresh) / 6:,.2f}" in said
    assert "Trial" not in tool(*words, "--fresh-seeds=6")
