import contextlib
import importlib
import io
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import envs
from jaxcade import load_config
from jaxcade.launch import command as launcher
from jaxcade.rollout import Rollout
from jaxcade.runs import archive

ROOT = Path(__file__).parents[2]
SOURCE = ("algos", "conf", "envs", "experiments", "jaxcade", "networks")
QUIET = ("wandb.mode=disabled", "log.tensorboard=false")
SMALL = ("xla_rollout=false", "hidden=[8]", "num_envs=2", "total_steps=512", "eval.episodes=0")
REPLAY = ("rollout_steps=2", "learning_starts=32", "batch_size=8", "replay_capacity=100")
TINY = {
    "ppo": ("env=CartPole", "rollout_steps=16", "minibatch_size=16", "epochs=2"),
    "ppg": (
        *("env=CartPole", "rollout_steps=16", "minibatch_size=16", "epochs=1", "value_epochs=1"),
        *("value_minibatch_size=16", "aux_minibatch_size=16", "phase_rollouts=4"),
    ),
    "rainbow": (
        "env=CartPole",
        *REPLAY,
        "target_every_steps=64",
        "n_steps=3",
        "learning_rate=1e-3",
    ),
    "ddpg": ("env=Pendulum", *REPLAY, "steps_per_update=4"),
    "selfplay": (
        *("env=TicTacToe", "rollout_steps=16", "minibatch_size=16", "optimizer=adam"),
        *("pool_size=3", "snapshot_every_steps=96", "snapshot_win_rate=1"),
    ),
    "pqn": ("env=CartPole", "rollout_steps=16", "minibatch_size=16", "epochs=2"),
    "reinforce": ("env=CartPole", "rollout_steps=16", "episodes_per_update=2"),
}
FAMILIES = {
    "atari": ["Pong"],
    "classic": ["CartPole", "Pendulum"],
    "toy_text": ["Taxi"],
    "mujoco": ["Hopper"],
    "box2d": ["LunarLander", "BipedalWalker"],
    "pixels": ["CarRacing"],
    "procgen": ["Starpilot"],
    "board": ["TicTacToe"],
    "football": ["academy_empty_goal_close"],
}


def algorithm(name):
    return importlib.import_module(f"algos.{name}")


def slow(*values):
    """A case of a test that is left to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(cases, *quick):
    """Parameters of a test. `make test` runs the quick ones, and `make test-slow` the rest."""
    return [case if case in quick else slow(case) for case in cases]


def tiny(name, *overrides):
    """Overrides for a run that takes a moment. Tests share them, and so share compiled code."""
    return (*QUIET, *SMALL, *TINY[name], *overrides)


def train(name, *overrides):
    return algorithm(name).train(load_config(name, *QUIET, *overrides))


def train_tiny(name, *overrides):
    return train(name, *tiny(name, *overrides))


def initial(name, *overrides):
    config = load_config(name, *tiny(name, *overrides))
    spec = envs.describe(config.env, config.env_options).spec
    return config, algorithm(name).init(config, spec, jax.random.PRNGKey(0))


def toy(env_id):
    return f"env=gymnasium:toy_envs:{env_id}"


def command(name, *arguments):
    return [sys.executable, str(ROOT / "algos" / f"{name}.py"), *arguments]


def run_command(name, *arguments):
    return subprocess.run(command(name, *arguments), capture_output=True, text=True, timeout=300)


def tool(*arguments):
    """What `jaxcade <arguments>` prints, in this process."""
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as output:
        patch.setattr(sys, "argv", ["jaxcade", *map(str, arguments)])
        launcher.main()
    return output.getvalue()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, newline="")


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))


def forget_modules(folder=None):
    """Those of the working folder, so that they are imported as by a new process."""
    folder = folder or Path.cwd()
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if type(module) is type(sys) else None
        if str(folder) in repr(spec) and not str(spec.origin).startswith(str(ROOT)):
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(child, None)
    for cache in folder.rglob("__pycache__"):
        shutil.rmtree(cache)


def copy_source(to):
    for name in SOURCE:
        no_source = shutil.ignore_patterns("__pycache__", "results")
        shutil.copytree(ROOT / name, to / name, ignore=no_source)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def last_checkpoint(folder):
    return archive.load(max(Path(folder).glob("checkpoints/state-*.npz")))


def on_host(tree):
    return jax.tree.map(np.array, tree)


def same(a, b):
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return all(np.array_equal(x, y) for x, y in pairs)


def assert_close(a, b, **tolerances):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, **tolerances), a, b)


def random_stream(rng, steps, num_envs, ending=0.3):
    """Rows as an env with lives gives them, as a `Rollout` whose frames are unique numbers."""
    shape = (steps, num_envs)
    valid, age = np.ones(shape, bool), np.zeros((steps + 1, num_envs), np.int32)
    terminated, truncated = np.zeros(shape, bool), np.zeros(shape, bool)
    for t in range(steps):
        if t:
            valid[t] = ~(terminated[t - 1] | truncated[t - 1])
        ends, cut, new_game = rng.random((3, num_envs)) < [[ending], [0.4], [0.5]]
        terminated[t], truncated[t] = valid[t] & ends & ~cut, valid[t] & ends & cut
        age[t + 1] = np.where(~valid[t] & (new_game | truncated[t - 1]), 0, age[t] + 1)
    frames = np.arange(1, age.size + 1, dtype=np.float32).reshape(*age.shape, 1)
    reward = np.float32(rng.normal(size=shape))  # Also in dummy rows, where it must be ignored.
    action = rng.integers(0, 100, shape, np.int32)
    return Rollout((frames,), age, action, (), reward, terminated, truncated, valid, np.int32(0))


def window(stream, start, steps):
    """Some rows of a stream. Its frames lack those before `start`, which a history has already."""
    fields = jax.tree.map(lambda x: x[start : start + steps], stream._replace(step=None))
    frames, age = jax.tree.map(lambda x: x[start : start + steps + 1], stream[:2])
    return fields._replace(frames=frames, age=age, step=np.int32(start * age.shape[1]))


def naive_stack(stream, row, env, stack):
    frames = []
    for t in range(row + 1):
        frame = stream.frames[0][t, env, 0]
        frames = [frame] * stack if stream.age[t, env] == 0 else [*frames[1:], frame]
    return frames
