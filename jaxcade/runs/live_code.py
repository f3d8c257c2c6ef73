"""Describes functions and classes that have no file to stand for them, as those of a notebook."""

import dis
import functools
import inspect
import re
import sys
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from jaxcade.runs.archive import plain
from jaxcade.runs.source import PROJECT, SourceFile, digest, file_of, is_own

BOOKKEEPING = ("__", "_abc_", "_pytree__", "_object__")  # What Python and Flax add to a class.


class _Imported(list[str]):
    """The names of the modules that an `import` inside a function may stand for."""


class LiveCode:
    """An object's code, with the values and the user's other code that it refers to.

    `modules` and `imports` are those with files that it uses, which the caller follows as files.
    """

    def __init__(self, root: Any) -> None:
        self.modules, self._seen, self._texts = set[ModuleType](), set[int](), list[str]()
        self.imports = list[str]()
        description = re.sub(r" at 0x[0-9a-f]+", "", self._describe(root))
        self.file = SourceFile("\n".join(dict.fromkeys(self._texts)), digest(description))

    def _describe(self, value: Any) -> str:
        if isinstance(value, _Imported):
            self.imports += value
        if isinstance(value, ModuleType):
            self._is_users(value.__name__)
            return value.__name__
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, np.ndarray | jax.Array):
            return f"{value.dtype}{value.shape}{digest(plain(value).tobytes())}"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._describe, value)))
        if isinstance(value, tuple | list | dict):
            items = value.items() if isinstance(value, dict) else value
            return f"[{','.join(map(self._describe, items))}]"
        if isinstance(value, functools.partial):
            return self._describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        for name in ("__wrapped__", "fget", "fun"):  # Of `jax.jit`, a property or `custom_vjp`.
            if isinstance(inner := getattr(value, name, None), FunctionType):
                return self._describe(
                    [inner, *(getattr(value, x, 0) for x in ("fwd", "bwd", "jvp"))]
                )
        if self._is_users(type(value).__module__) and hasattr(value, "__dict__"):
            return self._describe((type(value), vars(value))) if self._is_new(value) else "again"
        return repr(value)

    def _definition(self, value: FunctionType | type) -> str:
        home = value.__module__ if isinstance(value, type) else value.__globals__.get("__name__")
        users = self._is_users(home)
        if not self._is_new(value) or (isinstance(value, type) and not users):
            return value.__qualname__
        if isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(BOOKKEEPING)
            }
            self._texts.append(f"class {value.__name__}:")
            return self._describe((value.__name__, value.__bases__, members))
        if not users and hasattr(value, "__wrapped__"):
            return self._describe(value.__wrapped__)
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # An empty one.
                cells.append(cell.cell_contents)
        if not users:  # A library's closure holds its settings, as an optimiser's does its rate.
            return self._describe((value.__qualname__, cells))
        with suppress(OSError):
            self._texts.append(inspect.getsource(value))
        code = _instructions(value.__code__, value.__globals__)
        return self._describe((code, cells, value.__defaults__, value.__kwdefaults__))

    def _is_new(self, value: Any) -> bool:
        new = id(value) not in self._seen
        self._seen.add(id(value))
        return new

    def _is_users(self, name: Any) -> bool:
        """Whether a module is neither a library's nor the project's. Notes it if it has a file."""
        if name == "__main__" or name not in sys.modules:
            return name == "__main__"
        file = file_of(sys.modules[name])
        if own := bool(file and is_own(file)):
            self.modules.add(sys.modules[name])
        return own and not str(file).startswith(PROJECT)


def _instructions(code: CodeType, known: dict[str, Any]) -> list[Any]:
    """Without docstrings and line numbers, and with the value of each global that it reads."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "NOP"]
    described: list[Any] = []
    loaded = None
    for step in steps:
        argument, owner, loaded = step.argval, loaded, None
        if step.opcode in dis.hasjrel:
            argument = sum(other.offset < step.argval for other in steps)
        elif isinstance(argument, CodeType):
            argument = _instructions(argument, known)
        elif step.opname == "LOAD_GLOBAL":
            argument = argument, (loaded := known.get(argument))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(owner, ModuleType):
            loaded = vars(owner).get(argument)  # As in `package.module.NAME`.
            argument = argument, isinstance(loaded, ModuleType) and loaded
        elif step.opname == "IMPORT_NAME":
            names = next((x.argval for x in reversed(steps) if x.offset < step.offset), None) or ()
            argument = _Imported([argument, *(f"{argument}.{name}" for name in names)])
        described += [] if step.opname == "EXTENDED_ARG" else [step.opname, argument]
    keywords = [item for item in code.co_consts if isinstance(item, tuple)]
    return [code.co_varnames[: code.co_argcount], keywords, described]
