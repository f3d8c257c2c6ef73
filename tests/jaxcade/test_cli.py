"""The algorithms as programs, in processes of their own."""

import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from event_files import tensorboard_events, wandb_records
from helpers import ROOT, command, run_command, tiny

from jaxcade import load_config, load_run
from jaxcade.config import to_dict

LOGGED = {"episode_return", "episode_length", "policy_loss", "value_loss", "entropy", "kl"} | {
    *("clip_fraction", "explained_variance", "learning_rate", "steps_per_second", "eval_return")
}


def test_a_run_stops_continues_and_is_mirrored_and_reproduced():
    mirrored = "wandb.mode=offline", "log.tensorboard=true", "log.every_steps=128"
    arguments = tiny(
        "ppo",
        *mirrored,
        "eval.episodes=4",
        "eval.greedy=false",
        "eval.video=true",
        "run_dir='a b é'",
    )
    first = run_command("ppo", *arguments, "stop_step=256")
    assert first.returncode == 0 and first.stderr == "" and "\x1b" not in first.stdout
    assert "compiling" in first.stdout and "evaluation score" in first.stdout
    second = subprocess.run(
        shlex.split(first.stdout.splitlines()[-1]), capture_output=True, text=True
    )
    assert "Resuming at step 256" in second.stdout and "Finished at step 512" in second.stdout
    assert list(Path().iterdir()) == [Path("a b é")]

    run = load_run("a b é")
    assert (run.folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert run.metrics[-1].keys() > LOGGED
    assert np.mean(run.evaluate()) == run.summary["eval_return"]
    expected = {row["step"]: pytest.approx(row["entropy"]) for row in run.metrics}

    scalars = [(e.step, v) for e in tensorboard_events(run.folder) for v in e.summary.value]
    assert {value.tag for _, value in scalars} > LOGGED
    assert {step: v.simple_value for step, v in scalars if v.tag == "entropy"} == expected

    records = list(wandb_records(run.folder))
    items = [record.history.item for record in records if record.HasField("history")]
    rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in row} for row in items]
    filmed = [row["step"] for row in rows if "video" in row]
    assert filmed == [256, 512] and len(list(run.folder.glob("wandb/*/files/**/*.mp4"))) >= 2
    rows = [row for row in rows if "video" not in row]
    assert rows[-1].keys() > LOGGED and {row["step"]: row["entropy"] for row in rows} == expected
    assert {record.run.run_id for record in records if record.HasField("run")} == {
        run.summary["id"]
    }


def test_cfg_job_shows_the_values_really_used():
    overrides = "env=cartpole", "preset=a2c", "env_options.max_episode_steps=9", "resume=auto"
    shown = yaml.safe_load(run_command("ppo", *overrides, "--cfg", "job").stdout)
    assert shown == to_dict(load_config("ppo", *overrides)) and not any(Path().iterdir())


def test_help_explains_the_settings():
    lines = run_command("ppg", "--help").stdout.splitlines()
    assert any("aux_epochs=" in line and "Passes of an auxiliary phase" in line for line in lines)


@pytest.mark.parametrize(
    ("argument", "message"), [("gama=1", "Did you mean gamma?"), ("env=é(", "quote a value")]
)
def test_bad_input_gets_a_short_message(argument, message):
    result = run_command("ppo", argument)
    assert result.returncode == 1 and message in result.stderr
    assert len(result.stderr.splitlines()) <= 2 and not any(Path().iterdir())


@pytest.mark.slow
def test_a_terminal_gets_a_bar():
    leader, follower = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command("ppo", *tiny("ppo")), stdout=follower, env=environment):
        os.close(follower)
        output = b""
        while b"Folder:" not in output:
            output += os.read(leader, 4096)
    os.close(leader)
    assert "━".encode() in output and b"steps/s" in output and b"left" in output


def test_an_edited_copy_is_an_algorithm_of_its_own():
    source = (ROOT / "algos/ppo.py").read_text()
    Path("mine.py").write_text(source)
    arguments = [sys.executable, "mine.py", *tiny("ppo")]
    subprocess.run(arguments, check=True, capture_output=True)
    Path("mine.py").write_text(source.replace("return error / 2", "return error"))
    result = subprocess.run(arguments, check=True, capture_output=True, text=True)
    assert "the code of mine.py. A new run starts beside it" in result.stdout
    sys.path.append(str(Path.cwd()))
    before, after = (load_run(folder) for folder in sorted(Path().glob("runs/mine/CartPole/*/*")))
    assert before.metrics[-1]["value_loss"] < after.metrics[-1]["value_loss"]
    assert len(after.evaluate(2)) == 2
