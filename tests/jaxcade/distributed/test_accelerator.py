"""What a run says and refuses about its device. The GPU's answers are played here."""

import errno
import fcntl
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from helpers import initial, train_tiny

import envs
from jaxcade import RunError
from jaxcade.distributed import accelerator, devices, memory
from jaxcade.launch.workers import memory_share
from jaxcade.runs import lock


@pytest.fixture
def any_platform():
    jax.devices()
    jax.config.update("jax_platforms", None)
    yield
    jax.config.update("jax_platforms", "cpu")


def test_a_run_names_its_device(capsys):
    assert train_tiny("ppo").summary["device"] == "cpu"
    assert "Device: cpu" in capsys.readouterr().out


def test_a_plugin_that_fails_stops_the_run_unless_the_cpu_is_asked_for(any_platform, monkeypatch):
    monkeypatch.setattr(accelerator, "has_cuda_plugin", lambda: True)
    with pytest.raises(RunError, match=r"(?s)cannot use the GPU.*cuda12.*JAX_PLATFORMS=cpu"):
        train_tiny("ppo")
    assert not Path("runs").exists()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "cpu" in accelerator.describe_device()


def test_a_card_without_a_plugin_gets_a_hint(any_platform, monkeypatch):
    monkeypatch.setattr(accelerator, "CARDS", Path())
    assert "cuda" not in accelerator.describe_device()
    Path("nvidia0").touch()
    assert "jaxcade[cuda13]" in accelerator.describe_device()


def test_an_update_that_would_not_fit_is_refused_with_the_setting_to_lower(monkeypatch):
    config, state = initial("ppg", "aux_minibatch_size=64")
    spec = envs.describe(config.env, config.env_options).spec
    assert "Memory:" in memory.announce(config, spec, state, state.policy)
    monkeypatch.setattr(memory, "free_memory", lambda: memory.SLACK)
    with pytest.raises(RunError, match="Lower aux_minibatch_size or phase_rollouts"):
        memory.announce(config, spec, state, state.policy)


def test_workers_divide_the_memory_of_a_card():
    shares = [float(*memory_share(slot, 5, 2, {}).values()) for slot in range(5)]
    assert shares == [0.25, 0.375, 0.25, 0.375, 0.25]
    assert memory_share(0, 4, 1, given := {"XLA_CLIENT_MEM_FRACTION": ".1"}) == given


def test_a_large_array_is_freed_before_it_is_replicated(monkeypatch):
    monkeypatch.setattr(devices, "PIECE_BYTES", 100)
    large, mesh = jnp.arange(99.0), jax.sharding.Mesh(jax.devices()[:1], devices.AXIS)
    copy = devices.replicate({"a": large, "b": large, "n": 3}, mesh)
    assert large.is_deleted() and copy["b"].tolist() == list(range(99)) and copy["n"] == 3


def test_without_flock_a_live_holder_keeps_the_folder_and_a_killed_one_does_not(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.02)
    with lock.locked(Path("run")), monkeypatch.context() as patient, pytest.raises(lock.Busy):
        patient.setattr(lock, "PATIENCE", 10_000)
        lock.locked(Path("run"))
    Path("run", lock.LEASE).touch(exist_ok=False)  # As a kill leaves it.
    lock.locked(Path("run")).close()
