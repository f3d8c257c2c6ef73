"""Starts a private Ray on loopback, or joins a cluster, without contacting anything else."""

import os
import secrets
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from jaxcade import RunError
from envs.patching import replaced

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name this holds on Linux too. Or Ray finds its address by aiming at a public DNS.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Or `uv run` makes it upload the working folder.
    "RAY_worker_niceness": "0",  # Or any other busy process starves the collectors.
}
PATIENCE_SECONDS = 5


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[Any]:
    """Yields the `ray` module. A Ray that the program has started itself is used as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    os.environ.update(SETTINGS)
    if address:
        _require_listener(address)
    elif "ray" not in sys.modules and "RAY_AUTH_MODE" not in os.environ:
        # Other users of this machine can reach loopback too.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    try:
        import ray
        from ray._private import node
    except ImportError:
        raise RunError("Collectors need Ray. Install it with: pip install -e '.[ray]'") from None
    # Counting no TPUs keeps Ray from asking Google's metadata service about them.
    local = {"num_cpus": cpus, "num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # Ray's would exit unsaved.
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            stack.enter_context(replaced(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(replaced(node.Node, "start_api_server", lambda *_, **__: None))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "os.fork")  # JAX's, but these children exec at once.
            options: Any = {} if address else local
            ray.init(address or "local", logging_level="error", **options)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise RunError(f"Cannot {f'join {address}' if address else 'start Ray'}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), PATIENCE_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise RunError(
            f"No Ray cluster answers at ray_address={address} ({error}). Give the HOST:PORT of "
            "`ray start --head`, or leave it out to start a local one."
        ) from None
