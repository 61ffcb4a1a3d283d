"""Hash the code that a job runs, so that editing it reruns that job and no other."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path

from trapvine.core.plugins import PACKAGE_PARENT, find_source
from trapvine.core.seeds import digest

# Settings reach a job by value, and plumbing changes no result.
_UNTRACKED = ("config", "runtime", "workflow", "artifacts", "errors", "plugins", "weights")
_TRACKED_ANYWAY = "trapvine.config.cells"  # its chunk size decides the attacks' random starts


def code_hash(script: Path, references: Iterable[str] = ()) -> str:
    """Hash `script`, the modules that `references` name, and the project code they import.

    Project code is trapvine's, and modules in the working directory. Comments, docstrings and
    layout do not count.
    """
    return _closure_hash(script, tuple(reference.partition(":")[0] for reference in references))


@functools.cache
def _closure_hash(script: Path, modules: tuple[str, ...]) -> str:
    hashes: dict[str, str] = {}
    waiting: list[tuple[str, Path | None]] = [("", script)]
    waiting += [(module, find_source(module)) for module in modules]
    while waiting:
        module, path = waiting.pop()
        if path and path.suffix == ".py" and module not in hashes:
            hashes[module], imports = _read(module, path)
            waiting += [(name, _project_source(name)) for name in imports]
    return digest(hashes)


@functools.cache
def _project_source(module: str) -> Path | None:
    package, *rest = module.split(".")
    if package != "trapvine":
        return find_source(module, [Path.cwd()])
    tracked = module == _TRACKED_ANYWAY or (rest and rest[0] not in _UNTRACKED)
    return find_source(module, [PACKAGE_PARENT]) if tracked else None


@functools.cache
def _read(module: str, path: Path) -> tuple[str, list[str]]:
    """The hash of one file's syntax tree, and the modules that it may import."""
    package = module.split(".")[: None if path.stem == "__init__" else -1]
    # Not `ast.dump` or `ast.unparse`: their text differs between Python versions.
    words: list[str] = []
    imports: list[str] = []
    waiting: list[object] = [ast.parse(path.read_bytes(), path)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            items = [item for item in node if not _is_docstring(item)]
            words.append(f"[{len(items)}]")
            waiting += items
        elif isinstance(node, ast.AST):
            words.append(type(node).__name__)
            for name in node._fields:
                if name != "ctx" and (value := getattr(node, name, None)) not in (None, []):
                    words.append(name)
                    waiting.append(value)
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports += _imported(node, package)
        else:
            words.append(repr(node))
    return digest(words), imports


def _imported(node: ast.Import | ast.ImportFrom, package: list[str]) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    parents = package[: len(package) - node.level + 1] if node.level else []
    base = ".".join(filter(None, [*parents, node.module]))
    return [base, *(f"{base}.{alias.name}" for alias in node.names)]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
