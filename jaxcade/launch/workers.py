"""Jobs that Hydra's joblib launcher runs side by side: how they share the machine, and stop."""

import functools
import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from jaxcade import RunError
from jaxcade.distributed import machine
from jaxcade.distributed.accelerator import installed_cards
from jaxcade.launch.signals import stop_signals

FRACTIONS = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"

_slot: filelock.BaseFileLock | None = None  # A worker holds its place for as long as it lives.
_signals: list[int] = []


@contextmanager
def supervised() -> Iterator[None]:
    """Passes a signal on to the workers and waits for them. Joblib would kill them as they save."""

    def pass_on(number: int, _: Any) -> None:
        if _signals or not multiprocessing.active_children():
            raise SystemExit(128 + number)
        _signals.append(number)
        for worker in multiprocessing.active_children():
            worker.terminate()

    for number in stop_signals():
        signal.signal(number, pass_on)
    try:
        yield
    finally:
        if _signals:
            raise SystemExit(128 + _signals[0])


class Prepare(Callback):
    """Named in conf/program.yaml."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if "joblib" in config.hydra.launcher._target_:
            from joblib.parallel import LokyBackend, register_parallel_backend

            backend = functools.partial(LokyBackend, initializer=_note_signals)
            register_parallel_backend("loky", backend)


def run(job: Callable[[], None]) -> None:
    """In a worker, runs the job on its share of the machine, unless the sweep has been stopped."""
    if multiprocessing.parent_process() is None:
        return job()
    if _slot is None:
        _settle()
    try:
        if not _signals:
            job()
    except (KeyboardInterrupt, SystemExit):
        _signals.append(signal.SIGTERM)
    if _signals:
        raise RunError("A signal stopped this job's worker. The same command resumes the sweep.")


def share(
    slot: int, workers: int, cores: list[int], gpus: list[str]
) -> tuple[list[int], str | None]:
    """The cores and the GPU of one worker."""
    start, stop = (len(cores) * i // workers for i in (slot % workers, slot % workers + 1))
    return cores[start : max(stop, start + 1)], gpus[slot % len(gpus)] if gpus else None


def memory_share(slot: int, workers: int, cards: int, given: Mapping[str, str]) -> dict[str, str]:
    """JAX lets each process take three quarters of its card, however many share that."""
    key = next((key for key in FRACTIONS if key in given), FRACTIONS[0])
    sharing = len(range(slot % cards, max(workers, slot + 1), cards))
    return {key: given.get(key) or f"{0.75 / sharing:.4f}"}


def _note_signals() -> None:
    """A worker that died of a signal, even an idle one, would make joblib kill the others."""
    for number in stop_signals():
        signal.signal(number, lambda number, _: _signals.append(number))


def _settle() -> None:
    """Must come before JAX first computes, when it counts cores and takes GPU memory."""
    from joblib import effective_n_jobs

    global _slot
    hydra = HydraConfig.get()
    for slot in itertools.count():
        _slot = filelock.FileLock(Path(hydra.runtime.output_dir) / f".worker{slot}")
        with suppress(filelock.Timeout):
            _slot.acquire(blocking=False)
            break
    process = psutil.Process()
    jobs = hydra.launcher.n_jobs
    workers = jobs if jobs > 0 else effective_n_jobs(jobs)
    installed = range(installed_cards())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, installed)))
    gpus = visible.split(",") if visible else []
    cores, gpu = share(slot, workers, process.cpu_affinity() or [], gpus)
    machine.sharers = workers
    process.cpu_affinity(cores)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        os.environ.update(memory_share(slot, workers, len(gpus), os.environ))
