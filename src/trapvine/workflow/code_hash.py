"""Hash the code that a job runs, so that editing it reruns that job and no other."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path

from trapvine.core.plugins import PACKAGE_PARENT, find_source
from trapvine.core.seeds import digest, file_hash

# These only plan and start jobs. What they import counts, and they do not.
_PLUMBING = ("trapvine.cli.", "trapvine.workflow.")


def code_hash(script: Path, references: Iterable[str] = ()) -> str:
    """Hash `script`, the modules that `references` name, and the project code they import.

    Project code is trapvine's, with its data files, and modules in the working directory.
    Comments, docstrings, layout and imports for type checking do not count.
    """
    return _cached_hash(script, tuple(reference.partition(":")[0] for reference in references))


@functools.cache
def _cached_hash(script: Path, modules: tuple[str, ...]) -> str:
    return digest(hashed_modules(script, modules))


def hashed_modules(script: Path, modules: Iterable[str] = ()) -> dict[str, str]:
    hashes: dict[str, str] = {}
    waiting: list[tuple[str, Path | None]] = [("", script)]
    waiting += [(module, find_source(module)) for module in modules]
    while waiting:
        module, path = waiting.pop()
        if path and path.suffix == ".py" and module not in hashes:
            hashes[module], imports = _read(module, path)
            package = module.rpartition(".")[0]  # importing a module runs its package too
            waiting += [(name, _project_source(name)) for name in [*imports, package] if name]
    return {name: code for name, code in hashes.items() if not f"{name}.".startswith(_PLUMBING)}


@functools.cache
def _project_source(module: str) -> Path | None:
    if module == "trapvine":  # it holds only the table of public names
        return None
    return find_source(module, [PACKAGE_PARENT if module.startswith("trapvine.") else Path.cwd()])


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
            items = [item for item in node if not _does_nothing(item)]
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
    if module.startswith("trapvine.") and path.stem == "__init__":
        words += _data_files(path.parent)
    return digest(words), imports


def _data_files(package: Path) -> list[str]:
    """The names and hashes of a package's templates and tables."""
    words = []
    for entry in sorted(package.glob("[!._]*[!~]")):
        if entry.is_dir() and not (entry / "__init__.py").exists():
            words += _data_files(entry)
        elif entry.is_file() and entry.suffix != ".py":
            words += [entry.name, file_hash(entry)]
    return words


def _imported(node: ast.Import | ast.ImportFrom, package: list[str]) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    parents = package[: len(package) - node.level + 1] if node.level else []
    base = ".".join(filter(None, [*parents, node.module]))
    return [base, *(f"{base}.{alias.name}" for alias in node.names)]


def _does_nothing(node: object) -> bool:
    """Whether `node` is a docstring, or a block that only a type checker reads."""
    if isinstance(node, ast.If) and not node.orelse:
        return isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
