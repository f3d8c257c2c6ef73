"""W&B's real client, offline or aimed at a server of this test's on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from event_files import wandb_records
from helpers import command, tiny, train_tiny

from jaxcade import load_run


def test_each_offline_part_of_a_resumed_run_asks_to_be_joined_to_the_others():
    for step in (64, 128):
        run = train_tiny("ppo", "wandb.mode=offline", "run_dir=run", f"stop_step={step}")
    opened = [record.run for record in wandb_records(run.folder) if record.HasField("run")]
    assert {(each.run_id, bool(each.resume)) for each in opened} == {(run.summary["id"], True)}


@pytest.mark.slow
def test_a_job_that_outlives_the_notebook_which_started_it_still_logs():
    """The job gets the environment of a process that has trained, and has since ended."""
    notebook = f"""
import json, os, pathlib, jaxcade, algos.ppo
algos.ppo.train(jaxcade.load_config("ppo", *{tiny("ppo", "wandb.mode=offline")!r}))
pathlib.Path("environment.json").write_text(json.dumps(dict(os.environ)))
"""
    subprocess.run([sys.executable, "-c", notebook], check=True)
    job = command("ppo", *tiny("ppo", "wandb.mode=offline", "run_dir=job"))
    subprocess.run(job, env=json.loads(Path("environment.json").read_text()), check=True)
    assert any(record.HasField("history") for record in wandb_records(Path("job")))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["", "a" * 40])
def test_online_on_the_command_line_wins_over_the_environment(key, tmp_path):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {
            "WANDB_MODE": "offline",
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            **dict.fromkeys(("HOME", "NETRC"), str(tmp_path / "home")),
        } | ({"WANDB_API_KEY": key} if key else {})
        try:
            arguments = command("ppo", *tiny("ppo", "wandb.mode=online", "run_dir=run"))
            done = subprocess.run(
                arguments, env=os.environ | environment, capture_output=True, text=True, timeout=200
            )
        finally:
            server.shutdown()
    assert done.returncode == 0 and bool(asked) == bool(key)
    assert ("no API key" in done.stdout) == (not key)
    assert key or any(r.HasField("history") for r in wandb_records(load_run("run").folder))
