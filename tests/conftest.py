import importlib
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("JAX_PLATFORMS", "cpu")
QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ["XLA_FLAGS"] = QUICK  # Compiling is most of the time.
os.environ.pop("WANDB_MODE", None)

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def compilation_cache(tmp_path_factory):
    """One cache for the whole session and its subprocesses, and none of the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared / "xla"))
    import jax

    from jaxcade.compilation import prepare_compiler

    jax.config.update("jax_compilation_cache_dir", folder)
    prepare_compiler()


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "support"), prepend=os.pathsep)
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for name in ("algos", "envs", "experiments", "networks"):
        package = importlib.import_module(name)
        monkeypatch.setattr(package, "__path__", [*package.__path__])
    yield
    from helpers import forget_modules

    from jaxcade.launch.signals import StopRequest
    from jaxcade.launch.sweep import Start

    forget_modules(tmp_path)
    Start.current, StopRequest.interrupts = None, 0
    for number, handler in handlers.items():
        signal.signal(number, handler)
