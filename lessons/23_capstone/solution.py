"""Lesson 23: fetch a stranger's code and find out what it is, without running any of it."""

import ast
import os
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from addons.tools.files import PRIVATE
from addons.tools.folder import Folder

MAX_BYTES = 500_000  # of a file that is parsed; its tree can take hundreds of times as much
GIT_OPTIONS = (
    "--depth=1",  # the latest commit is enough
    "--no-local",  # share no file with a repository on this disk
    "--config=core.symlinks=false",  # a link becomes a plain file, and leads nowhere
    f"--config=core.hooksPath={os.devnull}",  # your own settings may name a folder in the clone
)
warnings.filterwarnings("ignore", module="<unknown>")  # what ast.parse thinks of others' code


@dataclass
class Survey:
    stack: Counter[str] = field(default_factory=Counter)  # a package: how many files import it
    modules: Counter[str] = field(default_factory=Counter)  # the same, for the project's own files
    skipped: list[str] = field(default_factory=list)  # files that could not be parsed


def files_in(root: Path, glob: str = "*") -> list[str]:
    """Paths such as "shop/prices.py". No secrets, pipes or .venv, and no link that leads out."""
    folder = Folder(root, PRIVATE, hidden=())
    return [folder.name_of(file) for file in folder.walk(folder.root, glob)]


def prefix(node: ast.ImportFrom) -> str:
    """What goes before each name: "shop." in `from shop import x`, and "." in `from . import x`."""
    return ("." * node.level + (f"{node.module}." if node.module else ""))[:200]


def own_file(name: str, importer: str, files: set[str]) -> str | None:
    """The file that an import in `importer` leads to, or None if it is not in the project."""
    dots, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")[:20]
    folders = importer.split("/")[:-1]
    above = ["/".join([*folders[:n], ""]) for n in range(len(folders), -1, -1)]  # nearest first
    tops = [folder for folder in above if not folder or f"{folder}__init__.py" not in files]
    for start in above[dots - 1 : dots] if dots else [*tops, *(f"{top}src/" for top in tops)]:
        stems = [start + "/".join(parts[:n]) for n in range(len(parts), 0, -1)]  # longest first
        guesses = [stem + end for stem in stems for end in ("/__init__.py", ".py")]
        for guess in [*guesses, f"{start}__init__.py"] if dots else guesses:
            if guess in files:
                return guess
    return None


def clone_command(source: str, target: Path) -> list[str]:
    """The words of a `git clone` in which the source can't be taken for an option."""
    return ["git", "clone", *GIT_OPTIONS, "--", source, str(target)]


def imports(file: Path) -> set[str] | None:
    """The dotted names that a file imports, or None if it is too large or can't be parsed."""
    try:
        if file.stat().st_size > MAX_BYTES:
            return None
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {prefix(node) + alias.name for alias in node.names}
    return names


def survey(root: Path) -> Survey:
    """Count how many files import each outside package, and each of the project's own files."""
    found, files = Survey(), set(files_in(root, "*.py"))
    for file in sorted(files):
        if (names := imports(root / file)) is None:
            found.skipped.append(file)
            continue
        packages, modules = set(), set()
        for name in names:
            package = name.partition(".")[0]
            if package in sys.stdlib_module_names:
                continue
            if own := own_file(name, file, files):
                modules.add(own)
            elif package:  # a relative import has none
                packages.add(package)
        found.stack.update(packages)
        found.modules.update(modules)
    return found
