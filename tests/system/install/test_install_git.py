"""Installing from a git URL, with CMake and with pip."""

import shutil
import subprocess

import pytest
from installed import (
    Home,
    check_c_example,
    check_contents,
    check_main_job,
    check_python_package,
    output_of,
    public_folder,
    publish,
)
from oracles import PYTHON, needs_pytorch

pytestmark = [pytest.mark.slow, pytest.mark.needs("git")]
# Compiling is most of these tests.
QUICKLY = ["-DCMAKE_C_FLAGS_RELEASE=-O1", "-DCMAKE_CUDA_ARCHITECTURES=90-real"]


def test_a_clone_installs_for_an_ordinary_user(tmp_path, data, reference):
    clone, build = tmp_path / "clone", tmp_path / "clone/build"
    output_of("git", "clone", publish(tmp_path), clone)
    options = ["-DBUILD_TESTING=OFF", "-DELASTIC_CUDA=OFF", *QUICKLY]
    output_of("cmake", "-S", clone, "-B", build, "-G", "Ninja", *options)
    output_of("cmake", "--build", build, "--parallel", 2)
    assert not (build / "tests").exists()
    with public_folder() as folder:
        output_of("cmake", "--install", build, "--prefix", folder / "first", umask=0o022)
        # Nothing may lead back to the sources, the build, or where it was installed.
        shutil.rmtree(clone)
        prefix = (folder / "first").rename(folder / "moved")
        check_contents(prefix)
        (library,) = prefix.glob("lib*/libelastic.so.0")
        assert library.samefile(prefix / "share/elastic-train/python/elastic_train/libelastic.so")
        home = Home(folder / "home", prefix)
        check_main_job(home, data, reference)
        check_c_example(home)


@needs_pytorch
def test_pip_installs_the_python_package_with_its_own_library(tmp_path):
    site, pip = tmp_path / "site", [PYTHON, "-m", "pip"]
    probe = [*pip, "download", "--no-deps", "--retries", "0", "scikit-build-core"]
    if subprocess.run(probe, capture_output=True, cwd=tmp_path).returncode != 0:
        pytest.skip("needs a network, for the package's build tool")
    url = f"git+{publish(tmp_path)}"
    output_of(*pip, "install", "--no-deps", "--target", site, url, CMAKE_ARGS=" ".join(QUICKLY))
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == [
        "elastic_train"
    ]
    check_python_package(site, site / "elastic_train/libelastic.so", tmp_path)
