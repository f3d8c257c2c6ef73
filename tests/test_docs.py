"""The docs' commands work, and their links lead somewhere."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SOURCE, TINY, copy_source, slow, tiny, tool, write

from jaxcade import load_config, load_run

NO_SETTINGS = "hydra", "sweep", "distributed", "network=my_"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_training_commands_compose(page):
    text = page.read_text()
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"]\((?!http)(.*?)\)", text)
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    for name, rest in re.findall(rf"jaxcade ({'|'.join(TINY)}) ([^`\n\\]*)", text):
        words = [word.split(",")[0] for word in shlex.split(rest, comments=True) if "=" in word]
        own = [word for word in words if not word.startswith(NO_SETTINGS)]
        own = [re.sub(r"range\(\d+\)", "0", word) for word in own]
        extras = {"football:": "gfootball", "gymnax:": "gymnax"}
        if re.search("RUN_DIR|run_dir=long|task.yaml", rest):  # The study's own test runs these.
            continue
        if all(importlib.util.find_spec(extras[env]) for env in extras if env in rest):
            assert load_config(name, *own).total_steps > 0


def worked_example(heading, monkeypatch, page="extending", smaller=()):
    """Saves the files of one section of a page, and runs its commands."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    section = (ROOT / f"docs/{page}.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    for name, text in re.findall(r"```python\n# (\S+)\n(.*?)```", section, re.DOTALL):
        write(name, text)
    (script,) = re.findall(r"```bash\n(.*?)```", section, re.DOTALL)
    for old, new in smaller:
        script = script.replace(old, new)
    for line in script.replace("\\\n", "").splitlines():
        if line.startswith("jaxcade"):
            tool(*shlex.split(line)[1:])
        else:
            subprocess.run(line.replace("algos/", f"{ROOT}/algos/"), shell=True, check=True)


@pytest.mark.slow
def test_the_example_of_a_changed_algorithm(monkeypatch):
    worked_example("Change an algorithm", monkeypatch)
    head, _, row, *_ = Path("report/scores.md").read_text().splitlines()
    assert head == "| Env | mine | ppo | Steps |" and row.count("(2)") == 2
    assert "+    return jnp.sqrt(" in tool("diff", *sorted(Path().glob("runs/*/*/*/seed0"))[::-1])


@pytest.mark.parametrize(
    "heading", ["A new torso", slow("A new head with an auxiliary loss"), "A new algorithm"]
)
def test_the_examples_of_new_parts_learn(heading, monkeypatch):
    worked_example(heading, monkeypatch)
    (run,) = map(load_run, Path().glob("with_*"))
    first, last = run.metrics[0], run.metrics[-1]
    assert run.summary["eval_return"] > 60 and len(run.evaluate(2)) == 2  # Random play scores 22.
    assert "head" not in heading or last["decoder_loss"] < first["decoder_loss"] / 2


@pytest.mark.slow
def test_the_study_goes_from_an_env_to_a_figure_and_a_table(monkeypatch):
    smaller = (
        ("range(5)", "0,1"),
        ("=50k", "=2048"),
        ("=100k", "=4096"),
        ("0.003,0.03,0.3", "0.003,0.03"),
    )
    for heading in re.findall(r"^## (\d.*)", (ROOT / "docs/study.md").read_text(), re.MULTILINE):
        worked_example(heading, monkeypatch, "study", smaller)
    assert "& PPO & Unclipped & Steps" in Path("paper/scores.tex").read_text()
    assert Path("paper/metric_episode_is_success.pdf").read_bytes().startswith(b"%PDF")
    assert Path("sensitivity/against_entropy_weight.pdf").exists()
    assert load_run("long").summary["step"] == 4096


def test_a_built_wheel_holds_every_source_file_and_runs_elsewhere():
    copy_source(source := Path("source"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {
        path.relative_to(source) for name in SOURCE for path in (source / name).rglob("*.*")
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(Path().glob("*.whl")), "site", "zip")
    assert {path for path in expected if not ("site" / path).exists()} == set()
    assert (
        "jaxcade.launch.command:main" in next(Path("site").glob("*/entry_points.txt")).read_text()
    )
    write("bin/jaxcade", "from jaxcade.launch.command import main; main()")  # As pip writes it.

    for name in SOURCE[:-2] + SOURCE[-1:]:
        write(f"work/{name}/__init__.py", "")
    write("work/conf/ppo.yaml", "classic: {gamma: 0.1}")
    write("work/envs/common.py", "from toy_envs import Cue as Mine")
    registers = "import gymnasium, envs.common\ngymnasium.register('Mine-v0', 'envs.common:Mine')"
    write("work/envs/gym.py", registers)  # Even under the name of one of ours.
    write("work/networks/mine.py", "from own_layers import Plain")
    shutil.copy(ROOT / "algos/ppg.py", "work/algos/mine.py")

    def run(*arguments, program=("../bin/jaxcade",)):
        environment = os.environ | {"PYTHONPATH": f"../site:{os.environ['PYTHONPATH']}"}
        command = [sys.executable, *program, *arguments]
        done = subprocess.run(command, cwd="work", env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    own = "env=gymnasium:envs/gym.py:Mine-v0", "network=networks/mine.py:Plain", "total_steps=64"
    assert "Finished" in run("algos/mine.py", *tiny("ppg", *own))
    (folder,) = Path("work").resolve().glob("runs/mine/*/*/seed0")
    assert "gamma: 0.99" in (folder / "config.yaml").read_text()
    assert (
        "Mean of 2" in (said := run("evaluate", folder, "--episodes=2")) and "changed" not in said
    )
    assert "finished" in run("runs")
    assert re.search(
        "Your `envs` .* hides jaxcade's .* rename it", run(program=("-c", "import jaxcade"))
    )


def test_a_report_does_not_wait_for_jax():
    program = "import sys, experiments.report; assert not {'jax', 'scipy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_help_and_the_list_of_runs_import_nothing_slow():
    program = (
        "import sys; from jaxcade.launch.command import main; import experiments.runs; main()\n"
        "assert not {'jax', 'numpy', 'hydra', 'envpool'} & sys.modules.keys()"
    )
    shown = subprocess.check_output([sys.executable, "-c", program, "--help"], text=True)
    assert "ppo, pqn, rainbow" in shown and "diff" in shown
