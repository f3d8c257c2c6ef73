"""A share of a batch of Gymnasium envs, in this process or in a worker of its own.

Gymnasium's own workers take a process for each env, and each of them runs the user's script again.
"""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from gymnasium.vector import SyncVectorEnv

from envs.gym_adapter import Adapter, numbers_in
from envs.interface import EnvError

WORKER = "import sys; sys.path[:] = sys.argv[2:]; import envs.gym_shards as s; s.serve(sys.argv[1])"
CLOSING_SECONDS = 5


class Shard:
    """`send` asks for one of its methods, and `receive` gives what that returned."""

    def send(self, method: str, *arguments: Any) -> None:
        self._call = getattr(self, method), arguments

    def receive(self) -> Any:
        return self._call[0](*self._call[1])

    def make(self, make: Callable[[], Adapter], count: int) -> None:
        self._envs = SyncVectorEnv([make] * count)

    def reset(self, seeds: list[int]) -> Any:
        return self._envs.reset(seed=seeds)[0]  # type: ignore[arg-type]

    def step(self, action: Any) -> tuple[Any, ...]:
        """Also gives the numbers in the `info` of each env whose episode has ended."""
        observation, reward, terminated, truncated, _ = self._envs.step(action)
        pairs = zip(self._envs.envs, terminated | truncated, strict=True)
        infos = [dict(numbers_in(env.info)) if ended else {} for env, ended in pairs]  # type: ignore[attr-defined]
        return observation, reward, terminated, truncated, infos

    def render(self) -> Any:
        return self._envs.envs[0].render()

    def states(self) -> list[Any]:
        return list(self._envs.get_attr("saved_state"))

    def load_states(self, states: list[Any]) -> None:
        self._envs.set_attr("saved_state", states)

    def close(self) -> None:
        if hasattr(self, "_envs"):
            self._envs.close()


class Worker:
    """A `Shard` in another process, which ends when this one does."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", WORKER, str(theirs.fileno()), *map(str, sys.path)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )

    def send(self, method: str, *arguments: Any) -> None:
        self._pipe.send_bytes(cloudpickle.dumps((method, arguments)))

    def receive(self) -> Any:
        try:
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"its process ended with status {self._process.wait()}") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class WorkerError(Exception):
    """Stands for an exception in a worker, which may not survive pickling."""

    def __repr__(self) -> str:
        return str(self)


def serve(descriptor: str) -> None:
    # A scheduler signals every process of a job, and the run needs its envs in order to save.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, name), lambda *_: None)  # Children would inherit SIG_IGN.
    pipe, shard = Connection(int(descriptor)), Shard()
    try:
        while True:
            message = pipe.recv_bytes()
            try:
                method, arguments = cloudpickle.loads(message)
                answer = cloudpickle.dumps((getattr(shard, method)(*arguments), None))
            except Exception as error:
                told = error if isinstance(error, EnvError) else WorkerError(repr(error))
                told.add_note("".join(traceback.format_exception(error)))
                answer = cloudpickle.dumps((None, told))
            pipe.send_bytes(answer)
    except (EOFError, ConnectionError):
        shard.close()
