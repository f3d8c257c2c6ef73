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
from helpers import ROOT

from jaxcade import load_config

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE = ("algos", "conf", "envs", "experiments", "jaxcade", "networks")


def copy_source(to):
    for name in SOURCE:
        no_source = shutil.ignore_patterns("__pycache__", "results")
        shutil.copytree(ROOT / name, to / name, ignore=no_source)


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
    for name, rest in re.findall(r"python algos/((?!mine)\w+)\.py([^`\n\\]*)", text):
        words = [word.split(",")[0] for word in shlex.split(rest, comments=True) if "=" in word]
        own = [word for word in words if not word.startswith(("hydra", "sweep", "distributed"))]
        if "football:" not in rest or importlib.util.find_spec("gfootball"):
            assert load_config(name, *own).total_steps > 0


def test_the_walkthrough_of_a_new_algorithm():
    copy_source(Path())
    (script,) = re.findall(
        r"```bash\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path.cwd()),
        "WANDB_MODE": "disabled",
    }
    subprocess.run(["bash", "-ec", script], env=os.environ | environment, check=True)
    assert Path("algos/mine.py").read_text() != Path("algos/ppo.py").read_text()
    head, _, row = Path("report/scores.md").read_text().splitlines()
    assert head == "| Env | mine | ppo |" and row.count("(2)") == 2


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
    arguments = [sys.executable, "-m", "algos.ppg", "preset=ding", "--cfg", "job"]
    environment = os.environ | {"PYTHONPATH": "site"}
    assert b"aux_epochs: 6" in subprocess.check_output(arguments, env=environment)
