"""Usage: check_structure.py SOURCE_DIR BUILD_DIR

Fails if C files call each other in a circle, if Python modules import each other in a circle, or if
a type's name has two meanings. BUILD_DIR need only be configured: the C files are compiled here,
without optimisation, which is quick and leaves every call in place.
"""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

NOT_PRODUCT = {"bench", "examples", "tests"}

# For each file, the files that it uses, and the names through which it does.
Uses = dict[Path, dict[Path, list[str]]]


@dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    command: list[str]


def product_units(root: Path, build: Path) -> list[Unit]:
    """One for each C file, although the tests compile some of them again."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix != ".c" or source.is_relative_to(build):
            continue
        if source.relative_to(root).parts[0] in NOT_PRODUCT:
            continue
        command = shlex.split(entry["command"])
        at = command.index("-o")
        unit = Unit(source, Path(entry["directory"]), command[:at] + command[at + 2 :])
        if (unit.directory / command[at + 1]).resolve().is_relative_to(build / "tests"):
            continue
        units[source] = unit
    return [units[source] for source in sorted(units)]


def symbols(unit: Unit) -> tuple[set[str], set[str]]:
    """The global symbols that it defines, and those that it needs."""
    with tempfile.NamedTemporaryFile(suffix=".o") as output:
        command = [*unit.command, "-O0", "-g0", "-w", "-o", output.name]
        subprocess.run(command, cwd=unit.directory, check=True)
        listing = subprocess.check_output(["nm", "-gP", output.name], text=True)
    kinds = dict(line.split()[:2] for line in listing.splitlines())
    needed = {name for name, kind in kinds.items() if kind in "Uvw"}
    return kinds.keys() - needed, needed


def calls(units: list[Unit]) -> Uses:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tables = dict(zip((unit.source for unit in units), pool.map(symbols, units), strict=True))
    return {
        caller: {
            callee: sorted(needed & defined)
            for callee, (defined, _) in tables.items()
            if not needed.isdisjoint(defined)
        }
        for caller, (_, needed) in tables.items()
    }


def imported_names(path: Path, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """As absolute dotted names, also from within functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ((*base, *module, alias.name) for alias in node.names)


def imports(folder: Path) -> Uses:
    modules = {}
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).with_suffix("").parts
        modules[name[:-1] if name[-1] == "__init__" else name] = path
    uses: Uses = {}
    for path in modules.values():
        uses[path] = {}
        for name in imported_names(path, path.parent.relative_to(folder).parts):
            if module := modules.get(name) or modules.get(name[:-1]):
                uses[path].setdefault(module, []).append(name[-1])
    return uses


def shortest_circle(uses: Uses, start: Path) -> list[Path]:
    """Empty if no circle goes through `start`."""
    routes, seen = deque([[start]]), {start}
    while routes:
        route = routes.popleft()
        for used in uses[route[-1]]:
            if used == start:
                return route
            if used not in seen:
                seen.add(used)
                routes.append([*route, used])
    return []


def circles(uses: Uses, root: Path) -> Iterator[str]:
    """The shortest through each file, so every file that is in any circle is shown."""
    shown = set()
    for start in uses:
        circle = shortest_circle(uses, start)
        if not circle or frozenset(circle) in shown:
            continue
        shown.add(frozenset(circle))
        yield "these files use each other in a circle:" + "".join(
            f"\n  {a.relative_to(root)} -> {b.relative_to(root)}: {', '.join(uses[a][b])}"
            for a, b in zip(circle, [*circle[1:], start], strict=True)
        )


def outline(path: Path) -> str:
    """The C text without comments, literals and directives, and with @ for each outermost {...}."""
    text = path.read_text().replace("\\\n", "").replace('extern "C" {', "")
    text = re.sub(r"""(?s)/\*.*?\*/|//[^\n]*|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", " ", text)
    text = re.sub(r"(?m)^\s*#.*", "", text)
    text = re.sub(r"__attribute__\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)", "", text)
    count = 1
    while count:
        text, count = re.subn(r"\{[^{}]*\}", " @ ", text)
    return text


def types_with_two_meanings(files: Iterable[Path], root: Path) -> Iterator[str]:
    """A handle that one header leaves opaque may have a struct in each implementation."""
    handles, structs, typedefs = (defaultdict[str, set[Path]](set) for _ in range(3))
    for path in files:
        text = outline(path)
        for tag in re.findall(r"\b(?:struct|union|enum)\s+(\w+)\s*@", text):
            structs[tag].add(path)
        for words in re.findall(r"\btypedef\s+([^;]*?)\s*;", text):
            if handle := re.fullmatch(r"(?:struct|union)\s+(\w+)\s+\1", words):
                handles[handle[1]].add(path)
            elif found := re.search(r"\(\*(\w+)\)|(\w+)(?:\(|\[|$)", words):
                typedefs[found[1] or found[2]].add(path)
    for name in sorted(structs.keys() | typedefs.keys()):
        definitions = structs[name] | typedefs[name]
        is_interface = len(handles[name]) == 1 and not typedefs[name]
        is_in_header = any(path.suffix == ".h" for path in definitions | handles[name])
        if len(definitions) > 1 and is_in_header and not is_interface:
            places = sorted(str(path.relative_to(root)) for path in definitions)
            yield f"the type {name} is defined more than once: {', '.join(places)}"


def main(root: Path, build: Path) -> int:
    units = product_units(root, build)
    if not units:
        sys.exit(f"{build} compiles no C file of {root}")
    folders = {root / unit.source.relative_to(root).parts[0] for unit in units}
    files = [path for folder in folders for path in folder.rglob("*.[ch]")]
    problems = [
        *circles(calls(units), root),
        *circles(imports(root / "python"), root),
        *types_with_two_meanings(files, root),
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()))
