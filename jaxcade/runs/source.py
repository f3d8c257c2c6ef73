"""The files that some code can reach through `import`, as this process runs them."""

import ast
import functools
import hashlib
import importlib.util
import struct
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import psutil

from jaxcade import RunError
from envs.user_modules import ROOT, SHARED_NAMES, files_behind

# These only launch, log or store, so what they import is not followed either.
NO_LEARNING = ("cli", "session", "training", "launch", "runs", "logs")
PROJECT = tuple(f"{ROOT / name}/" for name in ("jaxcade", *SHARED_NAMES))
STANDARD_LIBRARY = f"{Path(sysconfig.get_path('stdlib')).resolve()}/"
NO_MEANING = ("ctx", "kind", "type_comment", "type_ignores")  # Fields of syntax trees.


class SourceFile(NamedTuple):
    text: str
    digest: str  # Of its syntax tree without docstrings.
    path: Path | None = None  # None for code that lives in a notebook.


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


def is_own(file: str | Path) -> bool:
    """Of the user or the project, as opposed to an installed library."""
    file = str(file)
    installed = "/site-packages/" in file or "/dist-packages/" in file
    library = installed or file.startswith(STANDARD_LIBRARY)
    return file.endswith(".py") and (file.startswith(PROJECT) or not library)


def file_of(module: ModuleType) -> Path | None:
    file = vars(module).get("__file__")
    return Path(file).resolve() if file and file.endswith(".py") else None


def reachable(roots: Mapping[str, Path], first_name: str | None = None) -> dict[str, SourceFile]:
    """`roots` are by module name. The files come back by the path that their import name spells,
    or `first_name` for the first root, so that it does not matter where a project lies."""
    found, seen, pending = dict[str, SourceFile](), set[Path](), list(roots.items())
    for name, path in pending:  # The list grows.
        if path in seen or (name + ".").startswith(_STOPS) or name == "jaxcade":
            continue
        text = _text_as_imported(name, path)
        tree, imports = _parsed(text)
        if tree:
            label = first_name if first_name and not seen else _label(name, path)
            label += " (another)" * (label in found)
            found[label] = SourceFile(text, digest(tree), path)
        seen.add(path)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        if name == "__main__":
            package = sys.modules[name].__package__ or ""
        for imported in imports if is_own(path) else ():
            with suppress(ImportError):  # A relative import that Python would refuse too.
                files = files_behind(importlib.util.resolve_name(imported, package))
                pending += [item for item in files.items() if is_own(item[1])]
    return dict(sorted(found.items()))


_STOPS = tuple(f"jaxcade.{name}." for name in NO_LEARNING)


def _label(name: str, path: Path) -> str:
    parts = [part for part in name.split(".") if not part.startswith("_folder_")]
    return "/".join([*(parts if path.stem == "__init__" else parts[:-1]), path.name])


@functools.lru_cache(1024)
def _parsed(text: str) -> tuple[str, list[str]]:
    """The syntax tree as text that is the same on every Python, and the names that it imports."""
    imports = list[str]()

    def dump(node: Any) -> str:
        if isinstance(node, list):
            return ",".join(filter(None, ("_" if x is None else dump(x) for x in node)))
        if not isinstance(node, ast.AST):
            return "" if node is None else repr(node)
        match node:
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                return ""
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                return dump(node.orelse)
            case ast.Constant():
                return repr(node.value)
            case ast.JoinedStr():  # Python 3.12 adds empty strings to these.
                return f"f({dump([x for x in node.values if getattr(x, 'value', 0) != ''])})"
            case ast.Import() | ast.ImportFrom():
                imports.extend(_imported(node))
        fields = ((key, dump(getattr(node, key))) for key in node._fields if key not in NO_MEANING)
        return f"{type(node).__name__}({','.join(f'{key}={x}' for key, x in fields if x)})"

    try:
        return dump(ast.parse(text).body), imports
    except SyntaxError:  # Only a file that has not been imported yet can have one.
        return text, []


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    """`from a import b` may name a module `a.b`. If not, the search for it ends at `a`."""
    parent = ""
    if isinstance(node, ast.ImportFrom):
        parent = "." * node.level + (f"{node.module}." if node.module else "")
    return (parent + alias.name for alias in node.names)


_imports: dict[str, tuple[Any, Path, str | None]] = {}


def remember_imports() -> None:
    """Reads the files of what has been imported, before anyone can edit them."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and is_own(file):
            with suppress(OSError, RunError):
                _text_as_imported(name, Path(file).resolve())


def _text_as_imported(name: str, path: Path) -> str:
    """A file that is edited during a sweep or in a kernel runs as it was, until it is reloaded."""
    module = sys.modules.get(name)
    if module is None or file_of(module) != path:
        return importlib.util.decode_source(path.read_bytes())
    spec, known_path, text = _imports.get(name, (None, None, None))
    if spec is not module.__spec__ or known_path != path:  # Each reload makes a new spec.
        text = importlib.util.decode_source(path.read_bytes())
        text = None if _edited_since_import(module, path) else text
        _imports[name] = module.__spec__, path, text
    if text is None:
        raise RunError(
            f"{path} was edited after Python imported it, so the old code would run under the new "
            "code's name. Start the command or the kernel again, or reload the module."
        )
    return text


def _edited_since_import(module: ModuleType, path: Path) -> bool:
    """A module's compiled copy begins with the time and size of the source that was imported."""
    compiled, now = Path(vars(module).get("__cached__") or ""), path.stat()
    if sys.dont_write_bytecode or now.st_mtime < _STARTED or not compiled.is_file():
        return False
    by_hash, *then = struct.unpack_from("<4xIII", compiled.read_bytes())
    return not by_hash and then != [int(now.st_mtime), now.st_size]


_STARTED = psutil.Process().create_time()
