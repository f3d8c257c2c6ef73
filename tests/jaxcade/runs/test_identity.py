"""Which edits change a run's identity, and which never do."""

import ast
import functools
import importlib
import random
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import copy_source, edit, forget_modules, tiny, write
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcade import RunError, load_config
from algos import ppg, ppo
from jaxcade.runs import source
from jaxcade.runs.identity import identify
from jaxcade.runs.live_code import LiveCode

BODY = '''
LIMIT = 3


def helper(x, scale=2):
    """What it does."""
    y = x * scale + LIMIT
    return y
'''
REACHED = {
    "mine.py": "from algos.ppo import Config, train\nfrom algos.knobs import helper\n"
    "def later():\n    import lazy\n",
    "algos/knobs.py": "import parts.deep\n",
    "parts/__init__.py": "",
    "parts/deep.py": "from . import deeper\n",
    "parts/deeper.py": "",
    "lazy.py": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import typed\n",
    "networks/extra/torso.py": "from flax import nnx\nclass Mine(nnx.Module):\n    pass\n",
    "envs/toys.py": "import gymnasium, toy_envs\n"
    "gymnasium.registry.pop('Mine-v0', 0)\ngymnasium.register('Mine-v0', toy_envs.Cue)\n",
}
UNREACHED = "typed.py", "plots.py", "parts/unused.py", "algos/other.py", "envs/others.py"
HARMLESS = [
    lambda text: "# A comment.\n" + text.replace("+ LIMIT", "+ LIMIT  # Why."),
    lambda text: '"""About the file."""\n' + text.replace("What it does", "Another text"),
    lambda text: text.replace('    """What it does."""\n', ""),
    lambda text: text.replace("x * scale + LIMIT", "(\n        (x*scale)\n        + LIMIT\n    )"),
    lambda text: ast.unparse(ast.parse(text)) + "\n\n\n",
    lambda text: text.replace("LIMIT = 3\n", "LIMIT = 0x3\n").replace("\n", "\r\n"),
]
HARMFUL = [
    lambda text: text.replace("LIMIT = 3", "LIMIT = 4"),
    lambda text: text.replace("LIMIT = 3", "LIMIT = 3.0"),
    lambda text: text.replace("LIMIT = 3", "LIMIT = '3'"),
    lambda text: text.replace("scale=2", "scale=None"),
    lambda text: text.replace("x * scale", "scale * x"),
    lambda text: text.replace("+ LIMIT", "- LIMIT"),
    lambda text: text.replace("return y", "return"),
]
PROJECT = {name: REACHED.get(name, "") + BODY for name in (*REACHED, *UNREACHED)}


def identity_of(files):
    for name, text in files.items():
        write(name, text)
    forget_modules()
    named = "env=gymnasium:envs/toys.py:Mine-v0", "network=networks/extra/torso.py:Mine"
    return identify(load_config("mine.py", *named))


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_only_edits_of_meaning_in_reached_files_change_the_identity(seed):
    rng, before = random.Random(seed), identity_of(PROJECT)
    assert before.files.keys() >= REACHED.keys() and not before.files.keys() & set(UNREACHED)
    edited = {
        name: rng.choice(HARMLESS if name in REACHED else HARMLESS + HARMFUL)(text)
        for name, text in PROJECT.items()
    }
    assert identity_of(edited).source == before.source
    name = rng.choice(sorted(REACHED))
    after = identity_of(edited | {name: rng.choice(HARMLESS)(rng.choice(HARMFUL)(PROJECT[name]))})
    assert after.source != before.source
    assert [key for key, x in after.digests.items() if before.digests[key] != x] == [name]


def test_a_stock_run_reaches_its_learning_and_no_machinery():
    files = identify(load_config("ppo", "env=CartPole")).files.keys()
    assert files >= {"algos/ppo.py", "jaxcade/collector.py", "networks/conv.py", "envs/pool.py"}
    assert files >= {"jaxcade/collect/groups.py", "jaxcade/optimize.py", "jaxcade/config.py"}
    others = "cli", "session", "training", "launch/", "runs/", "logs/", "replay", "collect/video"
    assert not [name for name in files if name.removeprefix("jaxcade/").startswith(others)]
    assert not files & {"algos/ppg.py", "envs/football.py", "envs/gym.py", "networks/q_network.py"}
    assert "algos/ppo.py" in identify(load_config("ppg", "env=TicTacToe")).files


def test_an_edit_of_the_project_counts_only_where_learning_reaches_it():
    copy_source(Path("project"))
    program = (
        "from jaxcade import load_config; from jaxcade.runs.identity import identify\n"
        "print(identify(load_config('ppo', 'env=CartPole')).source)"
    )
    run = functools.partial(subprocess.check_output, [sys.executable, "-c", program], text=True)
    for path in Path("project").rglob("*.py"):
        path.write_text(f"# A new first line.\n{path.read_text()}")
    edit("project/jaxcade/logs/scores.py", "RUNNING_DECAY = 0.99", "RUNNING_DECAY = 0.9")
    here = identify(load_config("ppo", "env=CartPole")).source
    assert run(cwd="project").strip() == here
    edit("project/jaxcade/normalize.py", "CLIP = 10.0", "CLIP = 5.0")
    assert run(cwd="project").strip() != here


def test_syntax_trees_hash_alike_on_every_python():
    text = 'def f(x, *, y=u"a"):\n    "Text."\n    return f"{x:>{y}}b", x[1:], lambda: None\n'
    text += "class A: ..."
    assert source.digest(source._parsed(text)[0]) == "e4ea3635b73c85c3"


def test_the_place_of_a_missing_default_matters():
    assert source._parsed("def f(*, a=1, b): ...")[0] != source._parsed("def f(*, a, b=1): ...")[0]


def test_the_identity_is_of_the_code_as_it_was_imported(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write("knobs.py", "X = 1\n")
    write("mine.py", "import knobs\nfrom algos.ppo import Config, train\n")
    config = load_config("mine", "env=CartPole")
    before = identify(config).source
    write("knobs.py", "X = 22\n")
    assert identify(config).source == before
    importlib.reload(sys.modules["knobs"])
    assert identify(config).source != before
    write("knobs.py", "X = 333\n")
    importlib.reload(sys.modules["knobs"])
    write("knobs.py", "X = 4444\n")  # Nothing saw the text that is running.
    with pytest.raises(RunError, match="edited after Python imported it"):
        identify(config)


def test_another_loss_of_the_algorithms_own_file_is_a_variant():
    config = load_config("ppg", *tiny("ppg"))
    assert identify(config, ppg.policy_loss, ppg.train).variant is None
    assert identify(config, ppg.value_loss, ppg.train).variant.startswith("value_loss-")
    assert identify(config, ppo.loss, ppg.train).variant.startswith("loss-")


CELL = '''
import optax, numpy as np
from flax import nnx
RATE, TABLE, UNUSED = 0.1, np.arange(3), 7
OPTIMIZER = optax.adam(1e-3)

def scale(x, by=2):
    """Text."""
    return [RATE * by * each for each in x]

class Root(nnx.Module):
    size = 4
    def __call__(self, x):
        return OPTIMIZER, scale(x), TABLE, super().__repr__(), self.UNUSED
'''


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        *[("Text.", "Other.", True), ("\ndef", "\n\n# Why.\ndef", True), (", 7", ", 8", True)],
        *[("0.1", "0.2", False), ("by=2", "by=3", False), ("arange(3)", "ones(3)", False)],
        *[("1e-3", "1e-4", False), ("size = 4", "size = 5", False), ("* each", "+ each", False)],
    ],
)
def test_code_in_a_notebook_is_told_apart_by_what_it_reads(old, new, same):
    def digest(text):
        exec(text, scope := {"__name__": "__main__"})
        return LiveCode(scope["Root"]).file.digest

    assert old in CELL and (digest(CELL) == digest(CELL.replace(old, new))) == same
