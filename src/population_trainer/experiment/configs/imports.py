"""Finds the files behind a module's name without running any of them."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from typing import NamedTuple

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
PACKAGE = Path(__file__).parents[2]


def is_users(file: Path, project: Path) -> bool:
    """Whether it is outside the libraries, this package and the project's."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not (is_installed or any(map(file.is_relative_to, (PACKAGE, project, STANDARD_LIBRARY))))


class Location(NamedTuple):
    module: str
    file: Path | None  # a package without an __init__.py has none
    folders: list[Path]  # where a package keeps its modules


def locate(name: str) -> list[Location]:
    """Each package on the way to `name`, and its module. A class at the end of it is ignored."""
    parts = re.findall(r"\w+", name)
    found: list[Location] = []
    for part in parts:
        if found:
            spec = PathFinder.find_spec(part, list(map(str, found[-1].folders)))
        elif part in sys.modules:
            module = sys.modules[part]  # a script has a file but no spec
            spec = module.__spec__ or spec_from_file_location(part, getattr(module, "__file__", None) or "")
        else:
            spec = find_spec(part) or PathFinder.find_spec(part, [str(Path.cwd())])
        if spec is None:
            break
        file = Path(str(spec.origin)) if spec.has_location else None
        if found and not file:  # a namespace's own list of folders would be looked up on sys.path afresh
            folders = [folder / part for folder in found[-1].folders if (folder / part).is_dir()]
        elif not file and (Path.cwd() / part).is_dir():
            folders = [*map(Path, spec.submodule_search_locations or []), Path.cwd() / part]
        else:
            folders = list(map(Path, spec.submodule_search_locations or []))
        found.append(Location(".".join(parts[: len(found) + 1]), file, folders))
    return found


def imported_by(location: Location) -> Iterator[str]:
    """Every name that a source file imports, even inside a function."""
    assert location.file is not None
    package = location.module.split(".")[: None if location.folders else -1]
    try:
        tree = ast.parse(location.file.read_bytes())
    except (SyntaxError, ValueError):  # a compiled extension, or a file that Python will complain of itself
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
