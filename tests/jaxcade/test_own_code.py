"""A researcher's own layers, losses and state compute what they say."""

import dataclasses
import functools
import pickle
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import own_layers
import pytest
from flax import nnx
from helpers import (
    TINY,
    algorithm,
    assert_close,
    initial,
    last_checkpoint,
    same,
    slow_but,
    tiny,
    toy,
    train_tiny,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import envs
from jaxcade import RunError, load_config, load_run, optimize
from algos import ppo, reinforce
from jaxcade.collect.partial_rollout import blank, finish
from jaxcade.collector import Collector
from jaxcade.launch.algorithms import policy_template
from jaxcade.model import hidden_weights, make_model
from jaxcade.session import open_training
from networks import dataflow

IMAGES = toy("Cue"), "env_options.form=first", "width=0.125"
STATEFUL = "network=own_layers:Stateful"


def image_batch(size=96):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 255, (size, 3, 20, 24), np.uint8)
    numbers = np.float32(rng.normal(size=(4, size)))
    return ppo.Batch((frames,), rng.integers(2, size=size), *numbers, np.ones(size, bool))


MIXING = {
    "mean": lambda x: x - x.mean(),
    "size": lambda x: x / len(x),
    "first": lambda x: x - x[0],
    "roll": lambda x: jnp.roll(x, 1, 0),
    "reverse": lambda x: x[::-1],
    "cumsum": lambda x: x.cumsum(0),
    "sort": lambda x: jnp.sort(x, 0),
    "softmax": lambda x: jax.nn.softmax(x, 0),
    "pairs": lambda x: (x @ x.T).sum(1, keepdims=True) * x,
    "halves": lambda x: x.reshape(2, -1, 4)[::-1].reshape(x.shape),
    "position": lambda x: x * jnp.arange(len(x))[:, None],
    "table": lambda x: x * np.linspace(0, 1, len(x))[:, None],
    "prefix": lambda x: x * jnp.arange(99.0)[: len(x), None],
    "power": lambda x: x * jnp.float32(0.9) ** len(x),
    "noise": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
    "shuffle": lambda x: x[jnp.int32(x[:, 0] > 0)],
    "shift": lambda x: jax.lax.pad(x, 0.0, [(1, -1, 0), (0, 0, 0)]),
    "branch": lambda x: x if len(x) > 6 else -x,
    "scan": lambda x: jax.lax.scan(lambda c, row: (c + row, c), jnp.zeros(4), x)[1],
    "inside": jax.jit(lambda x: x - x.max(0)),
    "scramble": lambda x: x.T.reshape(x.shape),
}
APART = {
    "softmax": lambda x: jax.nn.log_softmax(jax.nn.relu(x)),
    "product": lambda x: x @ jnp.ones((4, 4)),
    "own row": lambda x: jnp.take_along_axis(x, jnp.argsort(x, 1), 1),
    "columns": lambda x: jnp.concatenate([x[:, 2:], x[:, :2].cumsum(1)[:, ::-1]], 1),
    "flatten": lambda x: x.ravel().reshape(-1, 2, 2).swapaxes(1, 2).reshape(-1, 4),
    "shared noise": lambda x: x + jax.random.normal(jax.random.key(0), (4,)),
}


@pytest.mark.parametrize("name", [None, *MIXING])
@settings(max_examples=4)
@given(st.lists(st.sampled_from(sorted(APART)), max_size=4), st.integers(0, 4))
def test_pieces_are_allowed_exactly_where_they_change_nothing(name, harmless, place):
    steps = [APART[each] for each in harmless]
    steps[place:place] = [MIXING[name]] if name else []

    def function(x):
        return functools.reduce(lambda x, step: step(x), steps, x)

    x = np.float32(np.random.default_rng(0).normal(size=(12, 4)))
    assert dataflow.keeps_samples_apart(function, x, 3) == (name is None)
    if name is None:
        pieces = np.concatenate([function(piece) for piece in np.split(x, 3)])
        assert_close(function(x), pieces, atol=1e-4)


def test_a_derivative_written_by_hand_is_not_taken_on_trust():
    centred = jax.custom_vjp(lambda x: x)
    centred.defvjp(lambda x: (x, None), lambda _, dy: (dy - dy.mean(),))
    assert not dataflow.keeps_samples_apart(centred, np.ones(8), 2)


@pytest.mark.parametrize(
    "words",
    [
        "ppo",
        "ppo network=impala",
        "ppo lstm=4 sequence_steps=4",
        "ppg",
        "pqn",
        "reinforce",
        "rainbow",
        "rainbow preset=btr network=impala spectral_norm=true pool_to=2 batch_size=16",
        "ddpg",
    ],
)
def test_the_stock_losses_keep_their_speed_by_pieces(words, monkeypatch):
    name, *overrides = words.split()
    env = ("env=CarRacing", "width=0.125") if name == "ddpg" else IMAGES
    config = load_config(name, *tiny(name, *env, *overrides))
    module, verdicts, check = algorithm(name), [], dataflow.keeps_samples_apart
    monkeypatch.setattr(optimize, "CPU_PIECE", 4 + 4 * bool(overrides))
    monkeypatch.setattr(dataflow, "keeps_samples_apart", lambda *a: verdicts.append(check(*a)))
    spec = envs.describe(config.env, config.env_options).spec

    def update(key):
        state = module.init(config, spec, key)
        if name in ("ppo", "ppg", "pqn"):
            frame = tuple(jnp.zeros((2, *part.shape), part.dtype) for part in spec.frame)
            part = blank(config, module.act, 16, state.policy, frame, np.zeros(2, np.uint32), 0)
            rollout = finish(config, part, frame, jnp.zeros(2, bool), jnp.zeros((16, 6, 2)))[1]
            return module.update.__wrapped__(config, state, rollout)
        return module.update.__wrapped__(config, state, *[0] * (name == "ddpg"))

    jax.eval_shape(update, jax.random.PRNGKey(0))
    assert verdicts and all(verdicts)


def test_a_loss_on_images_sees_its_whole_minibatch_and_may_log_anything():
    _, state = initial("ppo", *IMAGES)
    batch, weight = image_batch(), np.full(96, 1 / 96, np.float32)

    def loss(policy, batch):
        value = policy(batch.observation).value
        error = value - value.mean() - batch.target
        return error**2, {"size": len(value), "counts": jnp.bincount(batch.action, length=2)}

    grads, metrics = jax.jit(optimize.gradient, static_argnums=0)(loss, state.policy, batch, weight)
    plain = jax.grad(lambda params: loss(state.policy.with_params(params), batch)[0].mean())
    assert_close(grads, jax.jit(plain)(state.policy.params), atol=1e-5)
    assert metrics["size"] == 96 and metrics["counts"].sum() == 96


def test_reinforce_gives_a_loss_that_compares_steps_all_of_them_at_once():
    def loss(config, policy, batch):
        losses, metrics = reinforce.loss(config, policy, batch)
        return losses, metrics | {"seen": batch.valid.sum()}

    settings = "episodes_per_update=40", "total_steps=1600", "log.every_steps=32"
    run = reinforce.train(load_config("reinforce", *tiny("reinforce", *settings)), loss)
    (row,) = (row for row in run.metrics if "seen" in row)
    assert row["seen"] == row["batch_steps"] > reinforce.PIECE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: (x[:, None], {}), r"shape \(16, 1\).*\(16,\)"),
        (lambda x: (x.mean(), {}), r"shape \(\).*\(16,\)"),
        (lambda x: x, "dict of metrics"),
    ],
)
def test_a_loss_of_another_shape_is_refused_with_both_shapes(change, message):
    with pytest.raises(RunError, match=message):
        ppo.train(load_config("ppo", *tiny("ppo")), lambda *a: change(ppo.loss(*a)[0]))


def test_a_torso_or_an_action_of_another_shape_is_refused_with_both_shapes():
    with pytest.raises(RunError, match=r"\(7, 1, 8\).*\(7, features\)"):
        train_tiny("ppo", "network=own_layers:Unflattened")
    with pytest.raises(RunError, match="named Absent"):
        load_config("ppo", "network=own_layers:Absent")
    config, state = initial("ppo")
    collector = Collector(config, lambda *_: (jnp.zeros((2, 1), int), ()))
    with collector, pytest.raises(RunError, match=r"\(2, 1\).*\(2,\)"):
        collector.collect(state.policy)


@pytest.mark.parametrize("name", slow_but(["ppo", "rainbow"], "ppo"))
def test_scalars_histograms_and_nans_are_logged_without_harm(name):
    module = algorithm(name)

    def loss(config, policy, batch, **key):
        losses, metrics = module.loss(config, policy, batch, **key)
        extra = {"mean": losses.mean(), "counts": jnp.bincount(batch.action, length=2)}
        return losses, metrics | extra | {
            "nan": jnp.nan * losses,
            "step": -1,
            "many": jnp.arange(101),
        }

    run = module.train(load_config(name, *tiny(name)), loss)
    row = run.metrics[-1]
    assert run.summary["status"] == "finished" and row["step"] == 512 and "nan" not in row
    assert row["counts/0"] + row["counts/1"] == pytest.approx({"ppo": 16, "rainbow": 8}[name])
    assert (row["many/q25"], row["many/max"]) == (25, 100) and np.isfinite(row["mean"])


def test_batchnorm_and_dropout_train_in_the_loss_and_rest_outside_it():
    config, _ = initial("ppo", STATEFUL, "normalize_observations=false")
    x = np.float32(np.random.default_rng(0).normal(3, 2, (400, 4)))

    class Torso(nnx.Module):
        def __init__(self):
            self.inner = own_layers.Stateful([(4,)], nnx.Rngs(0), 1)

        def __call__(self, observation):
            return self.inner(observation)

    policy = make_model(config, envs.describe("CartPole", {}).spec, Torso())
    optimizer, before = optimize.make_optimizer("adam", 1e-8, 0.1), policy.params["inner"]
    batch = ppo.Batch((x,), *[None] * 5, np.ones(400, bool))

    def loss(policy, batch):
        output, frozen = policy(batch.observation), policy.with_params(policy.params)
        seen = {"output": output.T, "frozen": frozen(batch.observation).T}
        return (output**2).sum(1), seen

    step = jax.jit(functools.partial(optimize.descend, loss, optimizer))
    learner, first = step((policy, optimizer.init(policy.params)), batch, 0.01)
    hidden, after = x @ before["layer"]["kernel"], learner[0].params["inner"]
    kept = first["output"].T != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    normalised = (hidden - hidden.mean(0)) / hidden.std(0)
    assert_close(first["output"].T[kept], normalised[kept] / 0.75, atol=1e-3)
    assert_close((first["frozen"].T, policy(x)), (hidden, hidden), atol=1e-3)
    assert_close(after["norm"]["mean"], 0.1 * hidden.mean(0), atol=1e-5)
    assert_close(after["norm"]["var"], 0.9 + 0.1 * hidden.var(0), rtol=1e-4)
    assert after["calls"] == 1 and (after["fixed"] == 2).all()
    assert (after["norm"]["scale"] != 1).all()
    assert ((step(learner, batch, 0.01)[1]["output"].T != 0) != kept).mean() > 0.3


@pytest.mark.parametrize("name", slow_but(TINY, "ppo"))
def test_a_torso_with_state_trains_resumes_and_evaluates_in_every_algorithm(name):
    arguments = STATEFUL, "run_dir=run", "total_steps=256", "eval.episodes=1"
    early = train_tiny(name, *arguments, "stop_step=128").policy()
    run = train_tiny(name, *arguments)
    arrays = last_checkpoint("run")[0]
    means = [
        x for key, x in arrays.items() if key.startswith("policy/") and key.endswith("norm/mean")
    ]
    assert means and all(mean.any() for mean in means) and not same(early.key, run.policy().key)
    assert load_run("run").evaluate() == [run.summary["eval_return"]]


def test_a_critic_gets_the_action_even_if_the_torso_reads_only_the_observation():
    policy, observation = initial("ddpg", "network=own_layers:Plain")[1].policy, np.ones((1, 3))
    assert policy(observation, jnp.ones((1, 1))) != policy(observation, -jnp.ones((1, 1)))


def test_a_class_from_python_learns_and_is_asked_for_elsewhere():
    class Local(own_layers.Plain):
        pass

    quiet = "wandb.mode=disabled", "log.tensorboard=false", "total_steps=6000", "run_dir=run"
    config = load_config("ppo", toy("Cue"), *quiet, "eval.episodes=4", network=Local)
    ppo.train(dataclasses.replace(config, stop_step=2048))
    assert ppo.train(config).evaluate() == [8] * 4
    with pytest.raises(RunError, match=r"load_run\(folder, network=Local\)"):
        load_run("run").evaluate()
    assert load_run("run", network=Local).evaluate() == [8] * 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Holder:
    policy: Any
    rest: Any


@pytest.mark.parametrize("form", [dict, Holder])
def test_any_pytree_of_state_is_saved_and_restored_as_it_was(form):
    def rest(n):
        arrays = jnp.full(2, n, jnp.bfloat16), np.float64([n + 1e-12]), np.int64(2**40 + n)
        return {"key": jax.random.key(n), "n": n, "best": -np.inf, "word": "a" * n, "x": arrays}

    def sitting(start, end):
        def init(config, spec, key):
            return form(policy=ppo.init(config, spec, key).policy, rest=start)

        with open_training(
            load_config("ppo", *tiny("ppo", f"run_dir=run{len(start)}")), ppo.act
        ) as training:
            state = training.restore(init)
            fields = state if form is dict else vars(state)
            training.collect(fields["policy"])
            training.record(form(policy=fields["policy"], rest=end), {})
        return fields["rest"]

    for start in (rest(0), []):  # The second grows into another form.
        sitting(start, rest(3))
        assert repr(sorted(sitting(start, rest(4)).items())) == repr(sorted(rest(3).items()))


def test_muon_knows_a_hidden_layer_by_what_it_feeds_and_not_by_its_name():
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.multihead_attention = nnx.Linear(4, 32, rngs=rngs)
            self.q_out = nnx.Linear(32, 4, rngs=rngs)

        def __call__(self, observation):
            return self.q_out(jnp.tanh(self.multihead_attention(observation[0])))

    spec = envs.describe("CartPole", {}).spec
    params, rng = (
        make_model(ppo.Config(), spec, Network(nnx.Rngs(0))).params,
        np.random.default_rng(0),
    )
    grads = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), params)
    skewed = grads["multihead_attention"]["kernel"] = grads["multihead_attention"][
        "kernel"
    ] * np.float32([[1], [3], [10], [30]])
    muon = optimize.make_optimizer("muon", 1e-8, None)
    step, _ = muon.update(grads, muon.init(params), params)
    left, _, right = np.linalg.svd(skewed, full_matrices=False)
    assert_close(step["multihead_attention"].pop("kernel"), 0.2 * 32**0.5 * left @ right, atol=0.2)
    del grads["multihead_attention"]["kernel"]
    signs = jax.tree.map(lambda x: x / abs(x).max(), step)
    assert_close(signs, jax.tree.map(np.sign, grads), rtol=1e-4)


@pytest.mark.parametrize("words", ["ppo lstm=4 sequence_steps=4", "ppo network=impala", "rainbow"])
def test_muon_takes_all_matrices_of_the_stock_networks_but_their_heads_and_noise(words):
    name, *overrides = words.split()
    params = policy_template(load_config(name, *tiny(name, *IMAGES, *overrides))).params
    paths = {
        jax.tree_util.keystr(path) for path, x in jax.tree.leaves_with_path(params) if x.ndim > 1
    }
    assert hidden_weights(params) == {path for path in paths if not re.search("head|sigma", path)}


def test_an_algorithm_without_recipes_or_yaml_has_its_defaults_on_every_env():
    write("bare.py", "from jaxcade.config import RunConfig\nclass Config(RunConfig): ...")
    configs = [load_config("bare", f"env={env}") for env in ("Pong", "CartPole", "Taxi")]
    assert [config.network for config in configs] == ["nature", "mlp", "mlp"]
    assert {config.total_steps for config in configs} == {10_000_000}


@pytest.mark.parametrize("name", ["ppo", "rainbow"])
def test_a_policy_takes_one_observation_or_a_batch_and_can_be_pickled(name):
    policy, x = train_tiny(name).policy(), np.float32([[0.1, 0, -0.1, 0.2]] * 3)
    batched = policy((x,))
    assert same(batched, policy(x)) and same(batched, pickle.loads(pickle.dumps(policy))(x))
    assert_close(policy(x[0]), jax.tree.map(lambda y: y[0], batched), atol=1e-6)
    with pytest.raises(RunError, match=r"\(4,\).*\(3, 3\)"):
        policy(x[:, :3])
