"""Hydra's sweeps, with its basic, joblib and submitit launchers."""

import gc
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import psutil
import pytest
import yaml
from event_files import wandb_records
from helpers import (
    ROOT,
    command,
    forget_modules,
    last_checkpoint,
    run_command,
    tiny,
    tool,
    toy,
    train_tiny,
    wait_for,
    write,
)

import envs
from jaxcade import load_config, load_run
from envs.protocol import protocol_name
from jaxcade.launch.workers import share
from jaxcade.runs.folder import read_settings

ENDLESS = "total_steps=1e9", "log.every_steps=32"


def runs():
    return [load_run(path.parent) for path in sorted(Path().glob("runs/**/summary.json"))]


@contextmanager
def training(count, *arguments):
    """A sweep, once `count` of its jobs have logged a row."""

    def started():
        return (
            sum(path.stat().st_size > 0 for path in Path().glob("runs/ppo/*/*/*/*.jsonl")) >= count
        )

    with subprocess.Popen(
        command("ppo", "-m", *tiny("ppo", *arguments)), stdout=subprocess.PIPE
    ) as process:
        family = [psutil.Process(process.pid)]
        try:
            wait_for(started, process)
            family += family[0].children(recursive=True)
            yield process
        finally:
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def holders():
    """The process that trains each run."""
    children = psutil.Process().children(recursive=True)
    locks = [run.folder / ".lock" for run in runs()]
    return [
        c
        for c in children
        if c.status() != "zombie" and any(Path(f.path) in locks for f in c.open_files())
    ]


@pytest.mark.slow
def test_a_failing_job_is_shown_at_once_and_is_one_failed_wandb_run_of_three():
    arguments = tiny(
        "ppo", toy("Faulty"), "env_options.fault=none,raise,never", "wandb.mode=offline"
    )
    result = subprocess.run(
        command("ppo", "-m", *arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 1 and "Wandb failed" not in result.stdout, result.stdout
    assert result.stdout.index('raise ValueError("the simulator') < result.stdout.rindex(
        "Training ppo"
    )
    seen = {}
    for run in runs():
        records = list(wandb_records(run.folder))
        (opened,) = {(r.run.run_id, r.run.run_group) for r in records if r.HasField("run")}
        (code,) = [r.exit.exit_code for r in records if r.HasField("exit")]
        seen[opened] = run.summary["status"], code
    assert sorted(seen.values()) == [("failed", 1), ("finished", 0), ("finished", 0)]


@pytest.mark.slow
def test_a_signal_ends_the_sweep_and_the_same_command_skips_and_resumes():
    arguments = "total_steps=512,16000", "seed=0,1", "log.every_steps=32"
    with training(3, *arguments) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    assert sorted(run.summary["status"] for run in runs()) == ["finished", "finished", "stopped"]
    again = run_command("ppo", "-m", *tiny("ppo", *arguments))
    assert (again.stdout.count("already finished"), again.stdout.count("Resuming")) == (2, 1)
    assert again.returncode == 0 and [run.summary["status"] for run in runs()] == ["finished"] * 4


@pytest.mark.slow
def test_local_workers_divide_the_cores_and_all_save_on_a_signal():
    with training(2, *ENDLESS, "hydra/launcher=local", "seed=0,1,2") as process:
        first, second = (set(worker.cpu_affinity()) for worker in holders())
        assert first | second == os.sched_getaffinity(0)
        assert len(first | second) == 1 or not first & second
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    assert [run.summary["status"] for run in runs()] == ["stopped"] * 2
    assert all(last_checkpoint(run.folder)[1]["step"] == run.summary["step"] > 0 for run in runs())


@pytest.mark.slow
def test_an_idle_worker_survives_a_signal_so_that_the_others_can_save():
    with training(
        2, *ENDLESS, "hydra/launcher=local", "hydra.launcher.n_jobs=3", "seed=0,1"
    ) as job:
        busy = holders()
        (idle,) = (
            child
            for child in psutil.Process(job.pid).children()
            if child not in busy and "LokyProcess" in " ".join(child.cmdline())
        )
        idle.terminate()
        with pytest.raises(psutil.TimeoutExpired):
            idle.wait(3)
        job.terminate()
        assert job.wait(60) == 128 + signal.SIGTERM
    assert [run.summary["status"] for run in runs()] == ["stopped"] * 2


def test_workers_spread_over_gpus():
    shares = [share(slot, 3, list(range(8)), ["4", "7"]) for slot in range(3)]
    assert shares == [([0, 1], "4"), ([2, 3, 4], "7"), ([5, 6, 7], "4")]
    assert [share(slot, 3, [5], []) for slot in range(3)] == [([5], None)] * 3


@pytest.mark.slow
def test_a_preempted_submitit_job_saves_is_requeued_and_resumes():
    launcher = "hydra/launcher=submitit_local", "+hydra.launcher.max_num_timeout=3"
    with training(1, "total_steps=32000", "log.every_steps=32", *launcher) as process:
        (job,) = holders()
        job.send_signal(signal.SIGUSR2)
        assert process.wait(200) == 0
    (log,) = (path.read_text() for path in Path("runs/sweeps").rglob("*_log.out"))
    assert log.index("(SIGUSR2)") < log.index("Resuming at step") < log.index("Finished at step")


def test_the_slurm_launcher_composes_and_may_requeue():
    shown = yaml.safe_load(run_command("ppo", "hydra/launcher=slurm", "--cfg", "hydra").stdout)
    assert shown["hydra"]["launcher"]["_target_"].endswith("SlurmLauncher")
    assert shown["hydra"]["launcher"]["max_num_timeout"] > 0


@pytest.mark.parametrize(
    ("sweep", "games"),
    [("atari5", 5), ("atari57", 57), ("atari100k", 26), ("ablations", 5), ("procgen", 16)],
)
def test_ready_sweeps_name_real_envs_and_presets(sweep, games):
    settings = yaml.safe_load((ROOT / f"experiments/sweep/{sweep}.yaml").read_text())
    values = {key: text.split(", ") for key, text in settings["hydra"]["sweeper"]["params"].items()}
    assert len({envs.names.find_task(name).name for name in values["++env"]}) == games
    presets = values.get("++preset", ["null"])
    configs = {
        load_config("rainbow", f"env={values['++env'][0]}", f"preset={p}").for_compiler
        for p in presets
    }
    assert len(configs) == len(presets)


@pytest.mark.slow
def test_the_command_line_narrows_a_ready_sweep():
    result = run_command("rainbow", "sweep=ablations", "env=CartPole", "seed=3", "--cfg", "job")
    configs = [
        yaml.safe_load("env:" + text.split("\n[")[0]) for text in result.stdout.split("\nenv:")[1:]
    ]
    assert len({config["preset"] for config in configs}) == len(configs) == 8
    assert {(config["env"], config["seed"]) for config in configs} == {("CartPole", 3)}


@pytest.mark.slow
def test_threads_files_and_arrays_stay_flat_over_ten_jobs():
    def usage():
        gc.collect()
        process = psutil.Process()
        arrays = sum(x.nbytes for x in jax.live_arrays())
        return threading.active_count(), process.num_threads(), process.num_fds(), arrays

    usages = []
    for seed in range(10):
        small = "env=Pong", "width=0.125", "total_steps=64", "overlap=true", "log.tensorboard=true"
        train_tiny("ppo", *small, f"seed={seed}")
        usages.append(usage())
    assert all(late <= early for early, late in zip(usages[1], usages[-1], strict=True))


@pytest.mark.slow
def test_a_long_sweep_drops_compiled_code_before_memory_mappings_run_out():
    program = """if True:
        import jax, jaxcade.compilation as compilation
        count = lambda: len(compilation.MAPPINGS.read_text().splitlines())
        double, start = jax.jit(lambda x: 2 * x), count()
        compilation.MOST_MAPPINGS = start + 50
        for size in range(1, 40):
            compilation.prepare_compiler()
            double(jax.numpy.ones(size))
            assert count() < start + 150
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_yardsticks_sweep_sets_the_protocol_and_the_evaluation():
    shown = tool("ppo", "sweep=atari3_val", "env_options.img_width=64", "--cfg", "job")
    configs = [
        yaml.safe_load("env:" + text.split("\n[")[0]) for text in ("\n" + shown).split("\nenv:")[1:]
    ]
    assert [(c["env"], c["seed"]) for c in configs] == [
        (g, 100) for g in ("Assault", "MsPacman", "YarsRevenge")
    ]
    for config in configs:
        assert (
            protocol_name(config["env_options"]) == "dopamine"
            and config["env_options"]["img_width"] == 64
        )
        assert (config["eval"]["episodes"], config["eval"]["every_steps"]) == (30, 0)


def test_a_sweep_file_needs_no_mode_and_a_bad_one_is_named():
    write("mine.yaml", "env: CartPole\nhydra:\n  sweeper:\n    params:\n      seed: [3, 4]\n")
    assert re.findall(r"\nseed: (.*)", tool("ppo", "sweep=mine.yaml", "--cfg", "job")) == ["3", "4"]
    for text, message in [("", "sweeps nothing"), ("hydra:\n\tmode: MULTIRUN", "as UTF-8 YAML")]:
        write("mine.yaml", text)
        with pytest.raises(SystemExit, match=message):
            tool("ppo", "sweep=mine.yaml")


MEDDLER = """
from pathlib import Path
from algos import ppo
from jaxcade.cli import main

Config = ppo.Config

def train(config):
    run = ppo.train(config)
    for name, text in {"conf/mine.yaml": "classic: {gamma: 0.1}", "late.yaml": "clip: 0.9"}.items():
        Path(name).write_text(text)
    Path("later_torso.py").write_text("from own_layers import Plain; EDITED = 1")
    return run

if __name__ == "__main__":
    main(Config)
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "local"])
def test_a_sweeps_jobs_use_the_files_that_it_started_with_or_stop(launcher):
    write("mine.py", MEDDLER)
    write("later_torso.py", "from own_layers import Plain")
    write("conf/mine.yaml", "classic: {gamma: 0.5}")
    write("late.yaml", "clip: 0.3")
    sweep = "-m", "network=mlp,later_torso:Plain", "preset=null,late.yaml", "total_steps=32"
    workers = ["hydra/launcher=local", "hydra.launcher.n_jobs=2"] * (launcher == "local")
    arguments = [sys.executable, "mine.py", *tiny("ppo"), *sweep, *workers]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1 and "since this sweep began (later_torso.py)" in result.stderr
    saved = [read_settings(run.folder) for run in runs()]
    assert {run.summary["algorithm"] for run in runs()} == {"mine"}
    assert {(c["gamma"], c["clip"]) for c in saved if c["network"] == "mlp"} == {
        (0.5, 0.1),
        (0.5, 0.3),
    }


def test_a_requeue_is_not_the_users_word(monkeypatch, capsys):
    write("mine.py", "from algos.ppo import Config, train")
    tool("mine.py", *tiny("ppo", "resume=fresh", "stop_step=64"))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Resuming at step 64" in tool("mine.py", *tiny("ppo", "resume=fresh", "stop_step=96"))
    write("mine.py", "from algos.ppo import Config, train; X = 1")
    forget_modules()
    with pytest.raises(SystemExit):
        tool("mine.py", *tiny("ppo", "resume=fresh"))
    assert "the code of mine.py" in capsys.readouterr().err and len(runs()) == 1
