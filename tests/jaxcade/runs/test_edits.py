"""What the same command does after an edit, a changed default or an upgrade."""

import dataclasses
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from helpers import ROOT, edit, forget_modules, same, tiny, tool, train_tiny, write

from jaxcade import RunError, load_config, load_run
from algos import ppo
from experiments.report.results import load
from jaxcade.launch.algorithms import algorithm_of
from jaxcade.runs.folder import read_source

MINE = """
from dataclasses import dataclass
from algos import ppo
from algos.knobs import SCALE

@dataclass(frozen=True)
class Config(ppo.Config):
    old_name: float = 1.0
    gamma: float = 0.99

train = ppo.train
"""


@pytest.fixture(autouse=True)
def project():
    write("mine.py", MINE)
    write("algos/knobs.py", "SCALE = 1\n")


def run(*overrides):
    """As a new process would."""
    forget_modules()
    config = load_config("mine.py", *tiny("ppo", "total_steps=128", "resume=auto", *overrides))
    return algorithm_of(type(config)).train(config)


def methods():
    results, notes = load([Path("runs")], None, False)
    assert not [note for note in notes if "Damaged" in note]
    return {result.method for result in results}


def test_changed_code_never_gets_an_old_result_unless_the_user_says_so(capsys):
    finished, other, stopped = run(), run("seed=1"), run("seed=2", "stop_step=64")
    edit("algos/knobs.py", "SCALE = 1", "SCALE = 1  # A comment.")
    assert run().folder == finished.folder and "already finished" in capsys.readouterr().out

    edit("algos/knobs.py", "SCALE = 1", "SCALE = 2")
    with pytest.raises(RunError, match=r"algos/knobs\.py.*resume=continue.*resume=fresh"):
        run("seed=2")
    beside = run()
    assert beside.folder.name == "seed0.run2" == run().folder.name and len(methods()) == 2
    assert "SCALE = 2" in read_source(beside.folder)["algos/knobs.py"]
    assert "SCALE = 1" in read_source(finished.folder)["algos/knobs.py"]
    assert not list(Path("runs").rglob("*.py"))
    assert "-SCALE = 1\n+SCALE = 2" in tool("diff", finished.folder, beside.folder)
    assert "-SCALE = 1\n+SCALE = 2" in tool("diff", finished.folder)
    assert tool("runs").count("code=") == 4

    rows = other.metrics
    assert run("seed=1", "resume=continue").folder == other.folder == run("seed=1").folder
    assert other.metrics == rows and methods() == {"mine"}
    assert run("seed=2", "resume=continue").folder == stopped.folder
    assert stopped.summary["status"] == "finished" and len(stopped.summary["sources"]) == 2


@pytest.mark.slow
def test_a_run_is_found_again_after_a_field_is_added():
    stopped, finished = run("stop_step=64"), run("seed=1")
    edit("mine.py", "    gamma", "    extra: int = 3\n    gamma")
    with pytest.raises(RunError, match=r"mine\.py"):
        run()
    assert run("resume=continue").folder == stopped.folder and stopped.summary["step"] == 128
    run("seed=2", "resume=continue")
    assert methods() == {"mine"}
    assert run("seed=1", "resume=continue", "extra=4").folder != finished.folder
    assert methods() == {"mine extra=3", "mine extra=4"}


@pytest.mark.slow
def test_a_continued_run_and_its_later_seeds_keep_a_default_that_has_changed(capsys):
    write("conf/mine.yaml", "classic: {gamma: 0.5}")
    stopped, control = run("stop_step=64"), run("stop_step=64", "run_dir=control")
    run("run_dir=control")
    typed = run("gamma=0.7", "seed=1")
    edit("conf/mine.yaml", "0.5", "0.7")
    with pytest.raises(RunError, match=r"gamma=0.5 \(now 0.7\).*resume=continue"):
        run()
    assert run("gamma=0.9", "resume=continue").folder != stopped.folder
    assert run("resume=continue").folder == stopped.folder == run().folder
    assert same(stopped.policy(), control.policy())
    assert load_run(stopped.folder).config.gamma == 0.5
    assert "gamma: 0.5 -> 0.7" in tool("diff", stopped.folder)

    assert run("seed=1").folder == typed.folder  # The very settings, however they were typed.
    shutil.rmtree(typed.folder)
    later = run("seed=1", "resume=continue")
    assert later.config.gamma == 0.5 and later.folder.parent == stopped.folder.parent
    assert "takes the settings of" in capsys.readouterr().out
    assert run("seed=1").folder == later.folder


def test_a_finished_run_is_not_handed_out_for_a_changed_preset(capsys):
    write("mine.yaml", "gamma: 0.5")
    first = run("preset=mine.yaml")
    write("mine.yaml", "gamma: 0.6")
    assert run("preset=mine.yaml").folder != first.folder
    assert "gamma=0.5 (now 0.6)" in capsys.readouterr().out


def test_a_config_that_is_changed_in_python_counts_as_typed_and_gets_its_values_back():
    write("conf/mine.yaml", "classic: {gamma: 0.5}")
    first = run("stop_step=64")
    edit("conf/mine.yaml", "0.5", "0.7")
    config = load_config("mine.py", *tiny("ppo", "total_steps=128", "resume=continue"))
    train = algorithm_of(type(config)).train
    assert train(dataclasses.replace(config, gamma=0.6)).folder != first.folder
    assert train(config).folder == first.folder and config.gamma == config.for_compiler.gamma == 0.7


def test_new_weights_at_the_path_of_init_from_are_a_change(capsys):
    train_tiny("ppo", "run_dir=source", "stop_step=64")
    first, stopped = run("init_from=source"), run("init_from=source", "seed=1", "stop_step=64")
    train_tiny("ppo", "run_dir=source")
    assert run("init_from=source").folder != first.folder and len(methods()) == 2
    assert "the weights of init_from" in capsys.readouterr().out
    shutil.rmtree("source")
    assert run("init_from=source", "seed=1").folder == stopped.folder


def test_loading_under_other_code_names_the_files_and_survives_a_renamed_field(capsys):
    folder = run("old_name=2").folder
    load_run(folder).evaluate(1)
    assert "changed" not in capsys.readouterr().out
    edit("mine.py", "old_name", "new_name")
    forget_modules()
    said = tool("evaluate", folder, "--episodes=1")
    assert "since this run was trained: mine.py." in said and "old_name=2.0" in said
    assert load_run(folder, new_name=2).config.new_name == 2
    assert run("resume=continue").folder != folder


def test_a_file_that_borrows_a_config_runs_its_own_train():
    text = (ROOT / "algos/ppo.py").read_text()
    loop = text[text.index("def train(") :].replace("(state, metrics)\n", '(state, {"own": 1})\n')
    write("borrower.py", "from algos.ppo import *\n" + loop)
    sys.path.append(str(Path.cwd()))
    import borrower

    result = borrower.train(load_config("ppo", *tiny("ppo")))
    assert result.summary["algorithm"] == "borrower" and result.metrics[-1]["own"] == 1
    assert not result.summary["commit"] or result.summary["commit"].endswith("-dirty")
    assert len(load_run(result.folder).evaluate(1)) == 1


def test_a_copy_under_the_stock_name_is_never_pooled_with_the_original():
    write("ppo.py", (ROOT / "algos/ppo.py").read_text().replace("error / 2", "error"))
    write("algos/ppo.py", "from algos.ppo import Config, train")
    for name in ("ppo.py", "algos/ppo.py", "ppo"):
        tool(name, *tiny("ppo", "total_steps=64"))
    assert len(methods()) == 3


NOTEBOOK = """
import gymnasium, package.knobs, toy_envs
from algos import ppo
from jaxcade.session import open_training

class Mine(toy_envs.Constant):
    def play(self, action):
        return 1.0, False

gymnasium.registry.pop("Notebook-v0", None)
gymnasium.register("Notebook-v0", Mine, max_episode_steps=5)

def loss(config, policy, batch):
    from package import lazy
    scale = package.knobs.SCALE
    return ppo.loss(config, policy, batch)

def my_loop(config):
    with open_training(config, ppo.act) as training:
        state = training.restore(ppo.init)
        while training.unfinished():
            training.collect(state.policy)
            training.record(state, {"idle": 1})
    return training.run
"""


@pytest.mark.slow
def test_a_notebooks_env_loop_and_imports_are_part_of_its_runs(monkeypatch):
    for name in ("knobs", "lazy"):
        write(f"package/{name}.py", "SCALE = 1")
    sys.path.append(str(Path.cwd()))

    def cell(text):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        exec(text, vars(main))
        env = "env=gymnasium:Notebook-v0", "total_steps=64", "resume=auto"
        return main, load_config("ppo", *tiny("ppo", *env))

    main, config = cell(NOTEBOOK)
    stock, own = ppo.train(config), main.my_loop(config)
    assert own.summary["variant"].startswith("my_loop-") and own.metrics[-1]["idle"] == 1
    first = ppo.train(dataclasses.replace(config, stop_step=32), main.loss)
    assert first.summary["files"].keys() >= {"package/knobs.py", "package/lazy.py"}

    main, config = cell(NOTEBOOK.replace("scale =", "factor ="))
    assert ppo.train(config).folder == stock.folder
    assert (
        ppo.train(dataclasses.replace(config, resume="continue"), main.loss).folder == first.folder
    )
    assert ppo.train(config, main.loss).folder == first.folder
    assert ppo.train(cell(NOTEBOOK.replace("1.0", "-5.0"))[1]).summary["train_return"] == -25


@pytest.mark.parametrize("name", ["loss", "make_policy"])
def test_a_function_that_a_borrowed_train_would_ignore_is_refused(name):
    write("mine.py", f"{MINE}def {name}(*arguments): ...")
    with pytest.raises(
        RunError, match=f"defines {name}, but the train of algos.ppo would use its own"
    ):
        run()
    assert not Path("runs").exists()
