"""The kinds of env that people bring, from their spaces to a trained agent."""

import itertools
import os

import jax
import numpy as np
import pytest
from helpers import initial, same, slow, tiny, tool, toy, train, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import envs
from jaxcade import EnvError, RunError, load_config, load_run
from networks.distributions import factored, legal_actions

BRIEF = "eval.episodes=16", "eval.every_steps=0", "hidden=[32]"
FAST = {
    "ppo": ("total_steps=6000", "rollout_steps=16", "minibatch_size=64", "learning_rate=1e-2"),
    "pqn": (
        "total_steps=20000",
        "rollout_steps=4",
        "minibatch_size=64",
        "learning_rate=2e-2",
        "gamma=0.1",
    ),
    "ppg": ("total_steps=20000", "learning_rate=1e-2"),
    "reinforce": ("total_steps=30000", "learning_rate=3e-2"),
    "rainbow": ("total_steps=12000", "learning_starts=500", "learning_rate=1e-2", "gamma=0.1"),
}
FACTORS = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)


def brought(name, **options):
    return f"env=gymnasium:brought_envs:{name}", *(
        f"env_options.{k}={x}" for k, x in options.items()
    )


def play(name, options, steps=12, count=4, cores=1):
    env = envs.make(name, options, envs.seeds(0, count), cores=cores)
    rng, spec = np.random.default_rng(0), env.spec
    shape = (count, spec.actions)
    try:
        return [env.reset()] + [
            env.step(
                rng.uniform(-1, 1, shape)
                if spec.continuous
                else rng.integers(min(spec.actions, 2), size=count)
            )
            for _ in range(steps)
        ]
    finally:
        env.close()


@given(FACTORS, st.integers(0, 99))
def test_the_legal_combinations_are_those_whose_every_choice_is_legal(factors, seed):
    masks = [
        np.random.default_rng([seed, i]).permutation([True, *[seed % 2 == 0] * (n - 1)][:n])
        for i, n in enumerate(factors)
    ]
    expected = [all(each) for each in itertools.product(*masks)]
    stacked = np.concatenate([~np.concatenate(masks), *masks])[None]
    assert legal_actions(stacked, len(expected), factors)[0].tolist() == expected


def test_a_factored_policy_equals_the_joint_one_over_its_combinations():
    factors, rng = (2, 4, 3), np.random.default_rng(0)
    actions = np.array(list(itertools.product(*map(range, factors))))
    policies, joints = [], []
    for logits in np.float32(rng.normal(size=(2, 1, 9))):
        policies.append(factored(logits, factors))
        joints.append(special.log_softmax(logits[0, actions + np.array([0, 2, 6])].sum(1)))
    (pi, other), (p, q) = policies, joints
    np.testing.assert_allclose(pi.log_prob(actions), p, rtol=1e-5)
    assert pi.entropy()[0] == pytest.approx(-np.exp(p) @ p, rel=1e-5)
    assert pi.kl(other)[0] == pytest.approx(np.exp(p) @ (p - q), rel=1e-4)
    draws = factored(np.zeros((500, 9)), factors).sample(jax.random.key(0))
    assert {*map(tuple, draws.tolist())} == {*map(tuple, actions.tolist())}


@pytest.mark.parametrize(
    ("name", "kind", "mask"),
    [
        ("ppo", "dials", "info"),
        ("pqn", "binary", None),
        slow("rainbow", "dials", "method"),
        *(
            slow(name, kind, mask)
            for name in FAST
            for kind, mask in (("binary", None), ("dials", "info"), ("one", "method"))
        ),
    ],
)
def test_several_choices_and_masks_are_learned_and_success_is_logged(name, kind, mask):
    options = {"kind": kind} | ({"mask": mask, "action_mask": True} if mask else {})
    run = train(name, *brought("Lamps", **options), *FAST[name], *BRIEF)
    last = run.table().ffill().iloc[-1]
    assert run.summary["eval_return"] > 3.7 and last["eval_is_success"] > 0.5
    assert (last["episode_length"], last["episode_info_length"], last["episode_of/t"]) == (4, 7, 4)
    assert "episode_is_success" in last and not {"episode_midway", "episode_s"} & set(last.index)
    assert "Mean is_success" in tool("evaluate", run.folder)


@pytest.mark.parametrize("name", ["pqn", "rainbow"])
def test_the_best_value_is_of_a_legal_action_unless_there_is_none(name):
    policy = initial(name, *brought("Lamps", kind="one", mask="info", action_mask=True))[1].policy
    masks = np.array([[True, True, False], [False, False, False]])
    q = policy.legal_only((None, masks), np.array([[1.0, 2, 9]] * 2))
    assert q.max(-1).tolist() == [2, 9]


def test_a_time_limit_whose_mask_is_empty_still_bootstraps():
    settings = "gamma=0.5", "total_steps=6000", "normalize_rewards=false", "learning_rate=1e-2"
    run = train("pqn", *brought("Closing", action_mask=True), *settings, *BRIEF)
    seen = {"observation": np.ones(1), "action_mask": [1, 1]}
    assert run.values(seen) == pytest.approx(2, abs=0.1)


def test_a_mask_that_is_not_asked_for_is_mentioned(capsys):
    with pytest.raises(EnvError, match="illegal"):
        train_tiny("ppo", *brought("Lamps", kind="one", mask="method"))
    assert "env_options.action_mask=true" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("pqn", brought("Lamps", kind="many"), "combinations.*512 at most.*ppo"),
        ("ddpg", brought("Unbounded"), "unbounded actions.*ppo.*bounds"),
        ("ppo", brought("Lamps", action_mask=True), "gave no mask"),
        ("ppo", ("env=CartPole", "env_options.action_mask=true"), "offers no mask"),
        ("ppo", brought("OldReset"), "Gym before 0.26"),
        ("ppo", brought("OldStep"), "Gym before 0.26"),
        ("ppo", brought("Shaped", declared=[3], real=[4]), r"\(4,\).*\(3,\)"),
        ("ppo", brought("Lamps", wrappers="[os.system]"), "no Gymnasium wrapper"),
        ("ppo", brought("Lamps", wrappers="[NormalizeObservation]"), "normalize_observations"),
        ("ppo", ("env=CartPole", "env_options.wrappers=[ClipReward]"), "gymnasium:ID"),
        ("ppo", ("env=KuhnPoker",), "2 players"),
    ],
)
def test_what_cannot_be_served_is_refused_for_its_reason(name, words, message):
    with pytest.raises((EnvError, RunError), match=message):
        train_tiny(name, *words)


@pytest.mark.slow
def test_a_policy_gradient_takes_seventy_buttons_and_reaches_past_one():
    assert train_tiny("ppo", *brought("Lamps", kind="many")).act(np.ones(3)).shape == (70,)
    run = train("ppo", *brought("Unbounded"), *FAST["ppo"], "learning_rate=3e-2", *BRIEF)
    assert run.summary["eval_return"] > -0.5


def test_a_bare_number_serves_as_an_observation_of_one():
    assert play("gymnasium:brought_envs:Shaped", {"declared": [1], "real": []})[3].frame[
        0
    ].shape == (4, 1)


@pytest.mark.parametrize(
    ("shape", "network", "frame"),
    [([10, 10, 4], "grid", (4, 10, 10)), ([4, 40, 48, 3], "nature", (12, 40, 48))],
)
def test_small_images_and_stacks_of_colour_images_get_a_cnn(shape, network, frame):
    config = load_config("ppo", *brought("Shaped", declared=shape))
    assert config.network == network
    assert envs.describe(config.env, config.env_options).spec.frame[0].shape == frame
    # A run that predates the option has none, and keeps its vector.
    assert envs.describe(config.env, {"declared": shape}).spec.frame[0].shape == (np.prod(shape),)


def test_wrappers_apply_in_order_with_their_arguments():
    wrappers = (
        "[{brought_envs.Doubled:{factor:5}},{ClipReward:{max_reward:3}},brought_envs.Doubled]"
    )
    config = load_config("ppo", toy("Constant"), f"env_options.wrappers={wrappers}")
    assert play(config.env, config.env_options)[1].reward.tolist() == [6] * 4
    modules = envs.describe(config.env, config.env_options).modules
    assert "brought_envs" in [module.__name__ for module in modules]


def test_a_stack_gives_a_policy_without_memory_the_past():
    run = train("ppo", toy("Recall"), "env_options.stack_num=6", *FAST["ppo"], *BRIEF)
    assert run.summary["eval_return"] == 1
    agent, cues = load_run(run.folder), np.float32([[-1], [1]])
    actions = [agent.act(cues * (t == 0), first=t == 0) for t in range(6)]
    assert actions[-1].tolist() == [0, 1]


@pytest.mark.parametrize(("name", "env"), [("pqn", "jax:CartPole"), ("selfplay", "TicTacToe")])
def test_any_env_takes_a_stack(name, env):
    assert train_tiny(name, f"env={env}", "env_options.stack_num=3").policy().stack == 3


def test_a_slow_env_is_spread_over_the_cores_with_the_same_results():
    alone, spread = (play("gymnasium:brought_envs:Slow", {}, count=5, cores=n) for n in (1, 2))
    assert same([step[:8] for step in alone], [step[:8] for step in spread])
    assert set(alone[4].info["process"]) == {os.getpid()}
    (other,) = set(spread[4].info["process"]) - {os.getpid()}
    with pytest.raises(ProcessLookupError):
        os.kill(int(other), 0)


def test_minigrids_view_is_one_plane_for_each_code():
    view, rest = play("MiniGrid-Empty-5x5-v0", {})[0].frame
    assert view.shape == (4, 20, 7, 7) and (view.sum(1) == 3).all()
    assert view[:, 8].sum() == 4 and rest[:, :4].sum() == 4  # Each sees its goal, object 8.


@pytest.mark.parametrize(
    ("name", "family"),
    [("CheetahRun-v1", "mujoco"), ("Highway", "classic"), ("Play2048", "toy_text")],
)
def test_envpools_other_tasks_step(name, family):
    about, last = envs.describe(name, {}), play(name, {}, steps=3, count=2)[-1]
    assert about.family == family
    assert [x.shape[1:] for x in last.frame] == [part.shape for part in about.spec.frame]


def test_an_envpool_tasks_success_flag_is_a_metric():
    run = train("ppo", *tiny("ppo", "env=FetchReach", "eval.episodes=2"))
    assert {"episode_is_success", "eval_is_success"} <= set(run.table())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["Empty-5x5", "DoorKey-5x5"])
def test_ppo_learns_minigrid(task):
    assert train("ppo", f"env=MiniGrid-{task}-v0", "total_steps=1e5").summary["eval_return"] > 0.85


def test_a_mistyped_argument_of_an_env_is_named_without_a_traceback():
    with pytest.raises(EnvError, match=r"has no env_options\.gravty") as refusal:
        load_config("ppo", "env=gymnasium:Pendulum-v1", "env_options.gravty=3")
    assert refusal.value.__cause__ is None
