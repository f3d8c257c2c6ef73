"""Kills, full disks and damaged files, at random moments of every algorithm."""

import itertools
import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from helpers import TINY, command, last_checkpoint, slow, tiny, train_tiny, wait_for

from jaxcade import RunError, load_run

ENDLESS = "run_dir=run", "total_steps=1e9", "log.every_steps=32", "checkpoint.every_seconds=0"


def saves():
    return max((int(path.stem[6:]) for path in Path("run").glob("*/state-*.npz")), default=0)


def assert_resumes_with_a_whole_log(name, capsys):
    step = last_checkpoint("run")[1]["step"]
    run = train_tiny(name, *ENDLESS, f"stop_step={step + 96}")
    assert f"Resuming at step {step:,}." in capsys.readouterr().out
    assert_whole_log(run)


def assert_whole_log(run):
    rows = [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    assert {row["step"] // 32 for row in rows} == set(range(1, run.summary["step"] // 32 + 1))
    for a, b in itertools.pairwise(rows):
        assert a["step"] < b["step"] and a["seconds"] < b["seconds"]


@pytest.mark.parametrize(
    ("name", "kills"),
    [("ppg", 2), *(slow(name, 10) for name in TINY)],
)
def test_kills_leave_a_whole_log(name, kills, capsys):
    """Every second kill falls within the writing of a checkpoint."""
    rng, cut_files = random.Random(name), 0
    for kill in range(kills):
        goal = saves() + rng.randrange(5, 30)
        with subprocess.Popen(command(name, *tiny(name, *ENDLESS)), stdout=subprocess.PIPE) as job:
            try:
                wait_for(lambda goal=goal: saves() >= goal, job)
                time.sleep(rng.random() / 4)
                while kill % 2 and not frozen_in_a_save(job):
                    time.sleep(rng.random() / 100)
            finally:
                job.kill()
        cut_files += any(Path("run/checkpoints").rglob("*.partial"))
    assert cut_files >= kills // 2
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 9')
    assert_resumes_with_a_whole_log(name, capsys)


def frozen_in_a_save(job):
    process = psutil.Process(job.pid)
    process.suspend()
    wait_for(lambda: process.status() == psutil.STATUS_STOPPED, job)
    if any(file.path.endswith(".npz.partial") for file in process.open_files()):
        return True
    process.resume()
    return False


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]).returncode:
        pytest.skip("Only root can mount a small disk.")
    monkeypatch.chdir(tmp_path)
    yield
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_a_full_disk_is_reported_and_loses_nothing(name, small_disk, capsys):
    rng = random.Random(name)
    train_tiny(name, *ENDLESS, "stop_step=64")
    for _ in range(10):
        size = max(Path("run").glob("*/state-*.npz")).stat().st_size
        Path("filler").write_bytes(bytes(shutil.disk_usage(".").free - rng.randrange(2 * size)))
        step = load_run("run").summary["step"]
        with pytest.raises(RunError, match="No space left"):
            train_tiny(name, *ENDLESS)
        Path("filler").unlink()
        assert last_checkpoint("run")[1]["step"] >= step
        assert_resumes_with_a_whole_log(name, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_the_checkpoint_before_a_damaged_one_serves(name, capsys):
    rng = random.Random(name)
    for goal in range(160, 1760, 160):
        assert_whole_log(train_tiny(name, *ENDLESS, f"stop_step={goal}"))
        newest = max(Path("run").glob("*/state-*.npz"))
        content = newest.read_bytes()
        cut = rng.randrange(len(content) - 512)
        damage = [b"", bytes(len(content) - cut), rng.randbytes(512) + content[cut + 512 :]]
        newest.write_bytes(content[:cut] + rng.choice(damage))
        assert_whole_log(train_tiny(name, *ENDLESS, f"stop_step={goal + 64}"))
        assert "Resuming from the checkpoint before it" in capsys.readouterr().out
