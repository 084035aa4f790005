"""The programs as they are built and installed."""

import re

import pytest
from harness import BIN, run
from installed import PROGRAMS, output_of


@pytest.mark.parametrize("program", PROGRAMS)
def test_libraries_are_sought_in_neither_the_current_nor_the_build_folder(program):
    (search_path,) = re.findall(r"PATH\).*\[(.*)\]", output_of("readelf", "-d", BIN / program))
    for entry in search_path.split(":"):
        assert entry.startswith(("$ORIGIN/", "/"))
        assert not entry.startswith(str(BIN.parent))


def test_an_installation_uses_its_own_library(tmp_path, job):
    output_of("cmake", "--install", BIN.parent, "--prefix", tmp_path)
    trainer = tmp_path / "bin/elastic-train"
    assert f"=> {tmp_path}/" in output_of("ldd", trainer)
    output = run(trainer, job, "--check").stderr
    modules = {path.name for path in tmp_path.glob("*/**/elastic-train/*.so")}
    assert modules == {path.name for path in BIN.parent.glob("lib/elastic-train/*.so")}
    assert ("no CUDA support" in output) == ("cuda-probe.so" not in modules)
    assert not [path for path in tmp_path.rglob("*") if "double" in path.name]
