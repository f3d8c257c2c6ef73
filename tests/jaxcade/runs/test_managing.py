"""Naming, listing, extending, repeating and questioning runs."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TINY,
    edit,
    last_checkpoint,
    same,
    slow_but,
    tiny,
    tool,
    toy,
    train,
    train_tiny,
    write,
)

from jaxcade import EnvError, RunError, load_config, load_run
from experiments.runs import list_runs


def test_runs_are_labelled_filtered_and_sorted():
    for seed, labels in enumerate([("name==a|b", "tags=x,y"), ("name=1.10", "tags=[y]"), ()]):
        train_tiny("ppo", f"seed={seed}", *labels)
    table = list_runs(sort="-seed")
    assert table["name"].tolist()[1:] == ["1.10", "=a|b"] and table["tags"][2] == ["x", "y"]
    assert list_runs(where=["tags=y", "seed>0"])["seed"].tolist() == [1]
    assert len(list_runs(where=["env=cart*", "total_steps<1k", "name!=1.10"])) == 2
    _, first, second = tool("runs", "tags=y", "--sort", "seed", "-r").splitlines()
    assert first.startswith("1.10") and "x,y" in second
    with pytest.raises(SystemExit, match=r"No run has the setting sede. Try seed"):
        tool("runs", "sede=1")

    again = train_tiny("ppo", "seed=2", "name=late", "resume=auto")  # It stands, under a new name.
    assert len(list_runs()) == 3 and again.summary["name"] == "late"


def test_a_resume_keeps_the_name():
    train_tiny("ppo", "name=mine", "tags=a", "stop_step=64")
    summary = train_tiny("ppo", "resume=auto").summary
    assert (summary["name"], summary["tags"], summary["step"]) == ("mine", ["a"], 512)


@pytest.mark.parametrize("name", slow_but(TINY, "ppo", "rainbow"))
def test_a_finished_run_is_extended_by_naming_its_folder(name):
    run = train_tiny(name, "log.every_steps=4", "eval.episodes=2")
    before = run.metrics
    with pytest.raises(RunError, match="resume=continue to extend"):
        train_tiny(name, f"run_dir={run.folder}", "total_steps=1024")
    longer = f"run_dir={run.folder}", "total_steps=1024", "resume=continue"
    tool(name, *longer, "stop_step=768")
    tool(name, *longer)
    summary, rows = run.summary, run.metrics
    assert (summary["status"], summary["step"], summary["eval_step"]) == ("finished", 1024, 1024)
    assert rows[: len(before)] == before and len(list_runs()) == 1
    (extension,) = summary["extensions"]
    assert (extension["step"], extension["from"], extension["to"]) == (512, 512, 1024)
    learned = [row["step"] for row in rows[len(before) :] if "loss" in row]
    assert learned[0] > 512 + 32 * (name in ("rainbow", "ddpg"))  # The replay refills first.
    if name == "ppo":
        rate = run.config.learning_rate
        assert extension["values"]["learning_rate"] == pytest.approx([rate / 16, rate / 2])
    # It answers for the command that began it, and not for a run that was long from the start.
    assert train_tiny(name, "resume=auto").folder == run.folder
    assert train_tiny(name, "resume=auto", "total_steps=1024", "stop_step=32").folder != run.folder


def test_an_extended_replay_draws_only_steps_that_it_holds():
    run = train_tiny("rainbow")
    tool("rainbow", f"run_dir={run.folder}", "total_steps=1024", "resume=continue", "stop_step=528")
    assert 0 < np.count_nonzero(last_checkpoint(run.folder)[0]["priorities/0"]) <= 16


def test_kept_steps_are_the_policies_of_those_steps():
    run = train_tiny("ppo", "checkpoint.keep_every_steps=200")
    assert run.kept_steps == [224, 416]
    stopped = train_tiny("ppo", "stop_step=200")
    assert same(run.policy(200), stopped.policy()) and not same(run.policy(400), stopped.policy())
    assert run.evaluate(3, checkpoint=224) == stopped.evaluate(3)
    assert "Mean of 2" in tool("evaluate", run.folder, "--checkpoint", "0.4k", "--episodes", "2")
    with pytest.raises(RunError, match="Kept: 224, 416"):
        run.policy(100)


def test_a_run_is_repeated_from_its_folder():
    run = train_tiny("ppo", "gamma=0.9", "name=mine")
    tool("repeat", run.folder)
    assert same(load_run(run.folder.with_name("seed0.run2")).policy(), run.policy())
    tool("repeat", run.folder, "-m", "seed=1,2")
    assert list_runs(where=["gamma=0.9", "name=mine"])["seed"].tolist() == [0, 0, 1, 2]
    assert run.repeat(seed=3).folder == run.folder.with_name("seed3")
    other = load_config("ppo", f"preset={run.folder}/config.yaml", "env=Acrobot")
    assert (other.env, other.gamma, other.env_options) == (
        "Acrobot",
        0.9,
        {"max_episode_steps": 500},
    )


def test_someone_elses_wrapper_is_not_imported_to_repeat_or_evaluate():
    run = train_tiny("ppo", toy("Cue"), "run_dir=theirs/run")
    write("theirs/helper.py", "open('ran', 'w')")
    edit(
        run.folder / "config.yaml", "env_options: {}", "env_options: {wrappers: [theirs.helper.W]}"
    )
    for words in (
        ["evaluate", "theirs/run"],
        ["ppo", "preset=theirs/run"],
        ["repeat", "theirs/run"],
    ):
        with pytest.raises(SystemExit):
            tool(*words)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", slow_but(["ppo", "pqn", "rainbow"], "ppo"))
def test_values_are_in_the_units_of_the_rewards(name):
    """One reward a step at a discount of a half is worth 2, however it was scaled to learn."""
    own = (
        ("learning_starts=100", "target_every_steps=100")
        if name == "rainbow"
        else ("rollout_steps=4", "minibatch_size=16")
    )
    settings = "gamma=0.5", "total_steps=4000", "hidden=[16]", "learning_rate=1e-2"
    run = train(name, toy("Constant"), *settings, *own, "eval.episodes=1")
    one, batch = np.ones(1), np.ones((5, 1))
    assert run.values(one, checkpoint="best") == pytest.approx(2, abs=0.15)
    assert run.values(batch).shape == run.act(batch).shape == (5,) and np.ndim(run.act(one)) == 0
    if name == "ppo":
        np.testing.assert_allclose(run.action_probabilities(batch).sum(1), 1, rtol=1e-5)
        with pytest.raises(RunError, match=r"no q_values.*action_probabilities"):
            run.q_values(one)
    else:
        assert run.q_values(one).argmax() == run.act(one)


def test_a_batch_of_dict_observations_may_be_a_list():
    run = train_tiny("ppo", toy("Doors"))
    seen = [{"lamp": [1.0], "action_mask": mask} for mask in np.eye(4, dtype=np.int8)]
    assert run.act(seen).tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(run.action_probabilities(seen), np.eye(4))


@pytest.mark.parametrize(
    ("word", "key", "value"),
    [
        ("run_dir=1.10", "run_dir", "1.10"),
        ("run_dir=2024_01_05", "run_dir", "2024_01_05"),
        ("name=it's my café, $1", "name", "it's my café, $1"),
        ("total_steps=1.5M", "total_steps", 1_500_000),
        ("total_steps=500k", "total_steps", 500_000),
        ("max_grad_norm=None", "max_grad_norm", None),
        ("optimizer=MUON", "optimizer", "muon"),
    ],
)
def test_words_mean_what_people_mean(word, key, value):
    assert getattr(load_config("ppo", "env=CartPole", word), key) == value


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("learning_rate=true", "takes a number"),
        ("lr=1e-3", "mean learning_rate"),
        ("gamma=None", "gamma=None"),
    ],
)
def test_words_that_mean_nothing_are_refused(word, message):
    with pytest.raises(RunError, match=message):
        load_config("ppo", *tiny("ppo", word))


def test_a_short_run_has_a_curve():
    assert len(train_tiny("ppo").metrics) == 16


def test_a_saved_setting_cannot_name_a_module_by_a_reference():
    run = train_tiny("ppo", "run_dir=theirs/run", "name=gymnasium:theirs/helper.py:CartPole-v1")
    write("theirs/helper.py", "open('ran', 'w')")
    edit(run.folder / "config.yaml", "env: CartPole", "env: ${name}")
    with pytest.raises(EnvError, match="Unknown env"):
        load_config("ppo", "preset=theirs/run")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_repeat_keeps_or_changes_the_protocol_as_asked():
    atari = "env=Pong", "width=0.125", "stop_step=32"
    run = train_tiny("ppo", *atari, "env_options.protocol=dopamine")
    for word, sticky in (("env=Breakout", 0.25), ("env_options.protocol=default", 0)):
        options = load_config("ppo", f"preset={run.folder}", word).env_options
        assert (options["repeat_action_probability"], options["episodic_life"]) == (
            sticky,
            not sticky,
        )


def test_an_extension_that_could_not_learn_or_names_no_run_is_refused():
    with pytest.raises(RunError, match="too few"):
        train_tiny("rainbow").extend(530)
    with pytest.raises(RunError, match="no run in typo"):
        load_config("ppo", "run_dir=typo", "total_steps=1M", "resume=continue")


@pytest.mark.slow
def test_a_cube_of_a_grid_is_read_as_in_training():
    env = "env=gymnasium:brought_envs:Shaped", "env_options.declared=[6,6,6]"
    run, cube = train_tiny("ppo", *env), np.arange(216, dtype=np.uint8).reshape(6, 6, 6)
    expected = np.exp(run.policy()(cube.transpose(2, 0, 1)).pi.log_probs)
    np.testing.assert_allclose(run.action_probabilities(cube), expected, rtol=1e-5)
