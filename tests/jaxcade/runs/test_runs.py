"""Run folders, evaluation and resuming, through the Python interface."""

import errno
import itertools
import json
import os
import signal
from pathlib import Path

import filelock
import numpy as np
import pytest
from helpers import TINY, algorithm, initial, last_checkpoint, on_host, same, tiny, toy, train_tiny

from jaxcade import EnvError, RunError, load_config, load_run
from jaxcade.collect import evaluation
from jaxcade.launch.signals import Interrupted
from jaxcade.runs import archive, segments
from jaxcade.training import Training

OFTEN = "checkpoint.every_seconds=0", "log.every_steps=32"


def assert_steps_rise(run):
    steps = [row["step"] for row in run.metrics]
    assert all(a < b for a, b in itertools.pairwise(steps)) and steps[-1] == run.summary["step"]


def played(config, policy, count):
    episodes = evaluation.play_episodes(config, algorithm("ppo").act, policy, True, count)
    return [episode.score for episode in episodes]


def restored(name, *overrides):
    states, restore = [], Training.restore

    def spy(self, init):
        states.append(on_host(restore(self, init)))
        raise Interrupted

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Training, "restore", spy)
        train_tiny(name, *overrides)
    return states[0]


@pytest.fixture
def recorded(monkeypatch):
    """Every state that training records. Ctrl-C arrives once `stop_when(state)` is true."""

    class States(list):
        stop_when = staticmethod(lambda state: False)

    states, record = States(), Training.record

    def spy(self, state, *rest):
        states.append(on_host(state))
        if states.stop_when(state):
            os.kill(os.getpid(), signal.SIGINT)
        record(self, state, *rest)

    monkeypatch.setattr(Training, "record", spy)
    return states


@pytest.mark.parametrize("name", TINY)
def test_one_seed_gives_one_result_bit_for_bit(name):
    a, b, other = (train_tiny(name, *extra) for extra in ([], ["deterministic=true"], ["seed=1"]))
    assert a.folder != b.folder and same(a.policy(), b.policy())
    assert not same(a.policy(), other.policy())


@pytest.mark.parametrize("name", TINY)
def test_all_of_the_state_survives_a_resume(name, recorded, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 400)
    run = train_tiny(name, "run_dir=run", "stop_step=352", *OFTEN)
    assert (run.summary["status"], run.summary["step"]) == ("stopped", 352)
    assert same(recorded[-1], restored(name, "run_dir=run"))
    run = train_tiny(name, "run_dir=run", *OFTEN)
    assert run.summary["status"] == "finished" and not (run.folder / "checkpoints/history").exists()
    assert len(list(run.folder.glob("checkpoints/state-*"))) == 2
    assert [row["step"] for row in run.metrics] == list(range(32, 513, 32))


def test_an_auxiliary_phase_resumes_exactly_where_it_was_interrupted(recorded):
    whole = train_tiny("ppg", "stop_step=128")
    recorded.stop_when = lambda state: state.aux_left == 5
    assert train_tiny("ppg", "stop_step=128", "run_dir=cut").summary["reason"] == "SIGINT"
    assert not same(whole.policy(), load_run("cut").policy())
    assert same(whole.policy(), train_tiny("ppg", "stop_step=128", "run_dir=cut").policy())


def test_replay_rows_are_written_once_and_dropped_when_stale():
    run = train_tiny("rainbow", "stop_step=400", *OFTEN)
    names = sorted(path.stem for path in run.folder.glob("checkpoints/history/*"))
    bounds = [tuple(map(int, name.split("-"))) for name in names]
    assert all(a[1] == b[0] for a, b in itertools.pairwise(bounds))
    assert bounds[-1][1] == 200 and 200 - 53 - 4 <= bounds[0][0] <= 200 - 53


@pytest.mark.parametrize("damaged", ["state-*", "history/*"])
def test_the_checkpoint_before_a_damaged_one_serves(damaged, capsys):
    run = train_tiny("ppg", "run_dir=run", "stop_step=96", *OFTEN)
    path = max(run.folder.glob(f"checkpoints/{damaged}"))
    content = bytearray(path.read_bytes())
    content[140] ^= 1
    path.write_bytes(content)
    if damaged == "history/*":  # Both checkpoints are from step 96, so leave an older one.
        (older, _) = sorted(run.folder.glob("checkpoints/state-*"))
        earlier = train_tiny("ppg", "run_dir=earlier", "stop_step=64", *OFTEN)
        max(earlier.folder.glob("checkpoints/state-*")).replace(older)
    run = train_tiny("ppg", "run_dir=run", *OFTEN)
    assert "Resuming from the checkpoint before it" in capsys.readouterr().out
    assert run.summary["status"] == "finished"
    assert_steps_rise(run)


def test_a_full_disk_is_reported_and_loses_nothing(monkeypatch):
    before = train_tiny("ppo", "run_dir=run", "stop_step=64").policy()

    def full(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(np, "savez", full)
        train_tiny("ppo", "run_dir=run", *OFTEN)
    assert load_run("run").summary["status"] == "failed" and same(before, load_run("run").policy())
    assert_steps_rise(train_tiny("ppo", "run_dir=run", *OFTEN))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", EnvError, "failed in step.*the simulator broke"),
        ("observation", EnvError, "NaN or infinite observation"),
        ("reward", EnvError, "NaN or infinite reward"),
        ("huge", RunError, "diverged by step .* last good checkpoint"),
    ],
)
def test_a_failure_is_clear_and_the_last_good_checkpoint_stays(fault, error, message):
    faulty = toy("Faulty"), f"env_options.fault={fault}", "normalize_rewards=false"
    with pytest.raises(error, match=message):
        train_tiny("ppo", "run_dir=run", *faulty, *OFTEN)
    arrays, notes = last_checkpoint("run")
    assert load_run("run").summary["status"] == "failed" and notes["step"] == 224
    assert all(np.isfinite(array).all() for array in arrays.values())


def test_an_env_with_a_state_dict_is_saved_and_restored():
    env = "env=gymnasium:experiments.curriculum:Curriculum-v0", "run_dir=run"
    train_tiny("ppo", *env, "stop_step=64")
    students = last_checkpoint("run")[1]["env"]
    assert [student["lessons"] for student in students] == [32, 32]
    assert not np.array_equal(students[0]["weights"], students[1]["weights"])
    train_tiny("ppo", *env, "stop_step=96")
    assert [student["lessons"] for student in last_checkpoint("run")[1]["env"]] == [48, 48]


def test_archives_keep_python_values_exactly(tmp_path):
    rng = np.random.default_rng(0).bit_generator.state
    notes = {1: (np.float32(2), [None, "é", True]), ("a", 2): np.eye(2), "rng": rng}
    archive.save(tmp_path / "a.npz", {}, notes)
    assert repr(archive.load(tmp_path / "a.npz")[1]) == repr(notes)
    with pytest.raises(RunError, match="cannot hold a set"):
        archive.save(tmp_path / "a.npz", {}, {1})


def test_evaluation_is_periodic_and_keeps_the_best_policy():
    run = train_tiny("ppo", "eval.episodes=3", "eval.every_steps=200", "learning_rate=0.03")
    scores = {row["step"]: row["eval_return"] for row in run.metrics if "eval_return" in row}
    assert list(scores) == [224, 416, 512] and len(set(scores.values())) > 1
    assert np.mean(run.evaluate()) == run.summary["eval_return"] == scores[512]
    config, best = run.config, run.policy("best")
    chosen_on = played(config, best, 3)
    assert np.mean(chosen_on) == max(scores.values())
    assert chosen_on != run.evaluate(checkpoint="best") == run.evaluate(checkpoint="best")
    assert run.evaluate(greedy=False) != run.evaluate(greedy=True)


def test_evaluating_does_not_disturb_training():
    assert same(
        train_tiny("ppo").policy(), train_tiny("ppo", "eval={episodes:2,every_steps:99}").policy()
    )


def test_evaluation_does_not_favour_short_games():
    """The first 16 games to end would nearly all be of length 1."""
    _, state = initial("ppo", toy("Uneven"))
    configs = [load_config("ppo", *tiny("ppo", toy("Uneven"), f"seed={s}")) for s in range(20)]
    scores = [played(c, state.policy, 19) for c in configs]
    assert np.shape(scores) == (20, 19) and np.mean(scores) == pytest.approx(11, abs=1.5)


def test_an_endless_game_cannot_hang_an_evaluation(monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 50)
    with pytest.raises(EnvError, match="max_episode_steps"):
        train_tiny("ppo", toy("Endless"), "eval.episodes=1", "run_dir=run")
    assert last_checkpoint("run")[1]["step"] == 512


def test_init_from_starts_from_the_saved_weights_or_names_the_misfit():
    source = train_tiny("rainbow", "seed=5", "run_dir=source")
    assert same(restored("rainbow", "init_from=source").policy, source.policy())
    arrays = last_checkpoint(train_tiny("rainbow", "init_from=source", "stop_step=48").folder)[0]
    kernel = source.policy().params["hidden"][0]["mean"]["kernel"]
    np.testing.assert_array_equal(arrays["target_params/hidden/0/mean/kernel"], kernel)
    with pytest.raises(RunError, match="does not fit this agent"):
        train_tiny("rainbow", "init_from=source", "hidden=[9]")


def test_a_finished_run_is_reported_and_left_untouched(capsys):
    def contents():
        return {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}

    first = train_tiny("ppo", "resume=auto")
    before = contents()
    assert train_tiny("ppo", "resume=auto").folder == first.folder and contents() == before
    assert "already finished" in capsys.readouterr().out
    assert first.folder.relative_to(Path.cwd()).match("runs/ppo/CartPole/????????/seed0")
    assert train_tiny("ppo", "resume=fresh").folder.name == "seed0.run2"


def test_folders_that_cannot_serve_are_refused():
    run = train_tiny("ppo", "run_dir='my café'", "stop_step=32")
    with pytest.raises(RunError, match=r"gamma=0.99 \(now 0.5\), seed=0 \(now 2\)"):
        train_tiny("ppo", "run_dir='my café'", "gamma=0.5", "seed=2")
    with pytest.raises(RunError, match="holds a run of ppo"):
        train_tiny("ppg", "run_dir='my café'")
    with filelock.FileLock(run.folder / ".lock"), pytest.raises(RunError, match="Another process"):
        train_tiny("ppo", "run_dir='my café'")
    Path("config.yaml").write_text("mine")
    with pytest.raises(RunError, match="holds a config"):
        train_tiny("ppo", "run_dir=.")
    with pytest.raises(RunError, match="Cannot write"):
        train_tiny("ppo", "runs_root=config.yaml/runs")
    (run.folder / "summary.json").write_text(json.dumps(run.summary | {"format": 99}))
    with pytest.raises(RunError, match="Upgrade"):
        load_run(run.folder)
