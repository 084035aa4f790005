"""The check for circles and clashing type names in ./run lint, on small planted projects."""

import json
import subprocess
import sys

import pytest
from harness import PATIENCE_S, ROOT

SOUND = {
    "app/main.c": "int high(void); int main(void) { return high(); }",
    "app/high.c": "int middle(void); int high(void) { return middle(); }",
    "app/middle.c": "int low(void); int middle(void) { return low(); }",
    "app/low.c": "int low(void) { return 0; }",
    "app/plan.h": "typedef struct { struct { int a; } inner; } el_plan;",
    "app/quoted.h": '/* typedef int el_plan; */\n#define TEXT "typedef int el_plan;"\n',
    "app/lane.h": "typedef struct el_lane el_lane;",
    "app/cpu/lane.h": "struct el_lane { int cpu; };",
    "app/gpu/lane.h": "struct el_lane { int gpu; };",
    "app/private_a.c": "typedef int order;",
    "app/private_b.c": "typedef long order;",
    "tests/a.c": "int b(void); int a(void) { return b(); }",
    "tests/b.c": "int a(void); int b(void) { return a(); }",
    "python/package/__init__.py": "from ._job import Job",
    "python/package/_job.py": "import os\nfrom . import _step",
    "python/package/_step.py": "",
}


def check(root, files):
    build = root / "build"
    build.mkdir()
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    commands = [
        {"directory": str(build), "file": str(path), "command": f"cc -O3 -o x.o -c '{path}'"}
        for path in root.rglob("*.c")
    ]
    (build / "compile_commands.json").write_text(json.dumps(commands))
    command = [sys.executable, ROOT / "scripts/check_structure.py", root, build]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


def test_a_sound_project_passes(tmp_path):
    result = check(tmp_path, SOUND)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "low",
    [
        "int low(void) { return high(); }",
        "int (*const callback)(void) = high; int low(void) { return 0; }",
        "static int off(void) { return 0; } int low(void) { return off() ? high() : 0; }",
    ],
    ids=["call", "table", "optimised away"],
)
def test_a_circle_of_c_files_is_shown_once_with_its_symbols(tmp_path, low):
    result = check(tmp_path, SOUND | {"app/low.c": "int high(void);" + low})
    assert result.returncode == 1
    assert result.stdout.splitlines()[1:] == [
        "  app/high.c -> app/middle.c: middle",
        "  app/middle.c -> app/low.c: low",
        "  app/low.c -> app/high.c: high",
    ]


@pytest.mark.parametrize(
    ("step", "edge"),
    [
        ("from ._job import Job", "_job.py: Job"),
        ("def late():\n    import package._job", "_job.py: _job"),
        ("from . import Job", "__init__.py: Job"),
    ],
)
def test_a_circle_of_imports_is_shown(tmp_path, step, edge):
    result = check(tmp_path, SOUND | {"python/package/_step.py": step})
    assert result.returncode == 1
    assert f"python/package/_step.py -> python/package/{edge}\n" in result.stdout


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("el_plan", "typedef enum { EL_A } el_plan;"),
        ("el_plan", "typedef float el_plan __attribute__((vector_size(4 * sizeof(float))));"),
        ("el_plan", "typedef int el_plan(void *user);"),
        ("el_plan", "typedef int (*el_plan)(void);"),
        ("el_plan", "static inline void f(void) { }\ntypedef char el_plan[8];"),
        ("el_lane", "typedef struct el_lane el_lane; struct el_lane { int other; };"),
    ],
)
def test_a_type_name_with_two_meanings_is_refused(tmp_path, name, twin):
    result = check(tmp_path, SOUND | {"app/twin.h": twin})
    assert result.returncode == 1
    assert f"the type {name} is defined more than once" in result.stdout
    assert "app/twin.h" in result.stdout


@pytest.mark.parametrize("files", [{}, SOUND | {"app/low.c": "no C"}], ids=["empty", "broken"])
def test_a_project_that_cannot_be_read_does_not_pass(tmp_path, files):
    assert check(tmp_path, files).returncode != 0
