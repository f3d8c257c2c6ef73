"""Which code a run is a run of: all that its learning can reach, and nothing else."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import envs
from jaxcade import RunError
from envs.user_modules import files_behind
from jaxcade.config import RunConfig, home_of
from jaxcade.launch.algorithms import algorithm_of, modules_of, name_of
from jaxcade.model import network_class
from jaxcade.runs.checkpoints import Checkpoints
from jaxcade.runs.live_code import LiveCode
from jaxcade.runs.source import SourceFile, digest, file_of, is_own, reachable

COLLECTING = "jaxcade.collect.groups", "jaxcade.collector"
ON_RAY = "jaxcade.distributed.ray_actors"
Function = Callable[..., Any]


class Identity(NamedTuple):
    algorithm: str
    variant: str | None  # Names the loss or the loop, if that is not the algorithm's own.
    files: dict[str, SourceFile]
    init_weights: str | None  # A hash of the weights of `init_from`, if they can be read.

    @property
    def digests(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.files.items()}

    @property
    def source(self) -> str:
        return digest(json.dumps(self.digests, sort_keys=True))

    @property
    def is_live(self) -> bool:
        """Some of it lives in variables, which may change under compiled code."""
        return bool(self.variant) or any(file.path is None for file in self.files.values())


def identify(
    config: RunConfig, loss: Function | None = None, loop: Function | None = None, act: Any = None
) -> Identity:
    """`loop` is the function that trains, and `loss` and `act` are what it uses."""
    kind, env = type(config), envs.describe(config.env, config.env_options)
    home, algorithm = sys.modules[kind.__module__], algorithm_of(kind)
    modules, names, live = [*env.modules], [ON_RAY] * bool(config.collectors), dict[str, Any]()
    outside = {}
    if loop and sys.modules.get(loop.__globals__["__name__"]) not in modules_of(kind):
        outside["loop"] = loop
    if loss and not _is_own_loss(loss, kind, loop):
        outside["loss"] = loss
    if not file_of(home):
        live |= {"Config": kind, "train": loop or algorithm.train}
        live |= {"act": algorithm.act, "make_policy": algorithm.make_policy}
    if act and act is not algorithm.act and (outside or live):
        live["own act"] = act
    if not all(map(file_of, modules)):
        live["env"] = env.code
    if network := network_class(config):
        script = network.__module__ == "__main__" and not (
            home.__name__ == "__main__" and file_of(home)
        )
        live |= {network.__name__: network} if script or "<" in network.__qualname__ else {}
        modules += [] if script else [sys.modules[network.__module__]]
        named = config.network.rpartition(":")[0] if isinstance(config.network, str) else "__main__"
        names += [] if named in ("__main__", home_of(kind)) else [named]
    files, variant = {}, None
    for name, value in (outside | live).items():
        code = LiveCode(value)
        files[f"<{name}>"] = code.file
        modules += code.modules
        names += code.imports
        if name in outside:
            variant = f"{loss_name(value)}-{code.file.digest[:6]}"
    files |= files_of(kind, modules, *names)
    return Identity(name_of(kind), variant, files, _weights(config.init_from))


def files_of(kind: type, modules: Iterable[ModuleType], *names: str) -> dict[str, SourceFile]:
    """What an algorithm's file, the collector, and these modules can reach."""
    home, roots, first_name = sys.modules[kind.__module__], dict[str, Path](), None
    if own := file_of(home):  # Named alike whether it is run, imported or loaded by its path.
        roots[home.__name__] = own
        first_name = f"algos/{own.name}" if own.parent.name == "algos" else own.name
    for module in modules:
        if file := file_of(module):
            roots[module.__name__] = file
    for name in (*COLLECTING, *names):
        roots |= {key: path for key, path in files_behind(name).items() if is_own(path)}
    for name in [*roots, *(module.__name__ for module in modules_of(kind))]:
        _require_unpatched(name)
    return reachable(roots, first_name)


def changed_files(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*recorded, *now} if recorded.get(name) != now.get(name))


def loss_name(loss: Function) -> str:
    return re.sub(r"\W", "", getattr(getattr(loss, "func", loss), "__name__", "loss"))


def _is_own_loss(loss: Function, kind: type, train: Function | None) -> bool:
    """Whether the algorithm's files alone decide that this is the loss."""
    homes = [vars(module) for module in modules_of(kind)]
    scope = getattr(inspect.unwrap(getattr(loss, "func", loss)), "__globals__", None)
    offered = [
        inspect.signature(function).parameters.get("loss")
        for function in (algorithm_of(kind).train, train)
        if function
    ]
    if any(parameter and parameter.default is loss for parameter in offered):
        return True
    # A `train(config)` without that parameter chooses its loss by itself.
    return offered[0] is None and (scope is homes[0] or train is algorithm_of(kind).train)


def _weights(init_from: str | None) -> str | None:
    if init_from is None:
        return None
    try:
        arrays = Checkpoints(Path(init_from)).policy_arrays()[1]
    except RunError:  # A run that resumes needs them no more, and a new one will say so.
        return None
    return digest(b"".join(arrays[name].tobytes() for name in sorted(arrays)))


def _require_unpatched(name: str) -> None:
    imported = name.startswith("algos.") and name in sys.modules
    for key, value in vars(sys.modules[name]).items() if imported else ():
        if isinstance(value, FunctionType) and value.__module__ == "__main__":
            raise RunError(
                f"{name}.{key} has been replaced, which compiled code would not notice. "
                "Restore it and use train(config, loss=...), or edit a copy of the file."
            )
