"""Collectors on a real Ray, which each test starts on loopback."""

import ipaddress
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import QUIET, command, last_checkpoint, same, tiny, toy, train_tiny, wait_for

from jaxcade import EnvError, RunError, load_config, load_run
from jaxcade.runs.folder import read_rows

OFTEN = "run_dir=run", "checkpoint.every_seconds=0"


@contextmanager
def learner(name, *arguments):
    with subprocess.Popen(command(name, *arguments), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def a_collector(process):
    """Ray names an actor's process after the method that it is running."""
    for child in family(process):
        with suppress(psutil.NoSuchProcess):
            if "Worker.play" in "".join(child.cmdline()):
                return child


@pytest.mark.slow
def test_a_run_learns_through_the_death_of_a_collector_and_stays_on_loopback():
    cartpole = *QUIET, *OFTEN, "env=CartPole", "xla_rollout=false", "total_steps=120_000"
    with learner("ppo", *cartpole, "collectors=2", "overlap=2", "eval.every_steps=20_000") as job:
        wait_for(lambda: read_rows(Path("run")), job)
        members = [psutil.Process(job.pid), *family(job)]
        for connection in (c for member in members for c in member.net_connections()):
            for address in filter(None, (connection.laddr, connection.raddr)):
                ip = ipaddress.ip_address(address.ip)
                assert (getattr(ip, "ipv4_mapped", None) or ip).is_loopback, connection
        assert not any("dashboard.py" in "".join(member.cmdline()) for member in members)
        while not (victim := a_collector(job)):
            assert job.poll() is None
        victim.kill()
        assert "has been replaced" in job.communicate(timeout=300)[0] and job.returncode == 0
    assert not psutil.wait_procs(members, 30)[1]
    run = load_run("run")
    assert run.summary["eval_return"] > 400 and run.summary["eval_step"] == run.summary["step"]
    assert {row["policy_lag"] for row in run.metrics[1:] if "policy_lag" in row} == {2}
    assert any(row.get("eval_step", row["step"]) < row["step"] for row in run.metrics)


@pytest.mark.slow
def test_collectors_play_exactly_as_groups_in_one_process_do():
    league = "lstm=4", "overlap=1", "eval.episodes=8"
    here = train_tiny("selfplay", *league, "env_groups=2")
    there = train_tiny("selfplay", *league, "collectors=2")
    assert same(here.policy(), there.policy())
    assert all(here.summary[key] == there.summary[key] for key in ("league", "eval_return"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_killed_learner_leaves_no_process_and_resumes(how):
    endless = tiny("selfplay", *OFTEN, "collectors=1", "total_steps=1e9", "log.every_steps=32")
    with learner("selfplay", *endless) as job:
        wait_for(lambda: len(read_rows(Path("run"))) > 10, job)
        members = family(job)
        getattr(job, how)()
        job.wait(60)
    left = psutil.wait_procs(members, 100)[1]  # Ray's agents spend a minute trying to report it.
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert load_run("run").summary["status"] == {"kill": "running", "terminate": "stopped"}[how]
    step = last_checkpoint("run")[1]["step"]
    with learner("selfplay", *endless, f"stop_step={step + 96}") as job:
        assert f"Resuming at step {step:,}." in job.communicate(timeout=300)[0]
    assert [row["step"] for row in read_rows(Path("run"))] == list(range(32, step + 97, 32))


@pytest.mark.slow
def test_an_existing_cluster_is_joined_and_left_running():
    host = (
        "from jaxcade.distributed.ray_cluster import connected\n"
        "with connected(None, 1) as ray:\n"
        "    print(ray.get_runtime_context().gcs_address, flush=True)\n"
        "    input()\n"
        "    print(len(ray._private.state.actors()))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", "of-this-test")
        with subprocess.Popen([sys.executable, "-c", host], **pipes) as cluster:
            address = cluster.stdout.readline().strip()
            with learner("ppo", *tiny("ppo", "collectors=1", f"ray_address={address}")) as job:
                assert "Finished at step 512" in job.communicate(timeout=300)[0]
            assert cluster.communicate("\n", 60)[0].split()[-1] == "1"


@pytest.mark.slow
def test_an_envs_failure_reaches_the_user():
    with pytest.raises(EnvError, match="the simulator broke"):
        train_tiny("ppo", toy("Faulty"), "env_options.fault=raise", "collectors=1")


@pytest.mark.slow
def test_an_envs_state_is_saved_and_restored():
    env = "env=gymnasium:experiments.curriculum:Curriculum-v0", "run_dir=run", "collectors=1"
    for step in (64, 96):
        train_tiny("ppo", *env, f"stop_step={step}")
        assert [student["lessons"] for student in last_checkpoint("run")[1]["env"]] == [
            step / 2
        ] * 2


def test_what_cannot_work_is_refused():
    with pytest.raises(RunError, match="multiple of 3"):
        load_config("ppo", "collectors=3")
    with socket.socket() as unused, pytest.raises(RunError, match="No Ray cluster answers"):
        unused.bind(("127.0.0.1", 0))
        train_tiny("ppo", "collectors=1", f"ray_address=127.0.0.1:{unused.getsockname()[1]}")
