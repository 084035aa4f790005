"""The Debian package of this build, unpacked."""

import compileall
import re

import pytest
from harness import BIN, run
from installed import (
    Home,
    check_c_example,
    check_contents,
    check_main_job,
    check_python_package,
    output_of,
    public_folder,
)
from oracles import needs_pytorch

pytestmark = [pytest.mark.slow, pytest.mark.needs("dpkg-deb", "dpkg-shlibdeps")]
NVIDIA = re.compile("cuda|cublas|cudnn|nccl|nvidia")


@pytest.fixture(scope="session")
def package(made_once):
    builder = {"DEBFULLNAME": "Test Builder", "DEBEMAIL": "builder@example.org"}
    configuration = BIN.parent / "CPackConfig.cmake"

    def pack(folder):
        output_of("cpack", "--config", configuration, "-B", folder, umask=0o077, **builder)

    (path,) = made_once("package", pack).glob("*.deb")
    return path


@pytest.fixture
def root(package):
    with public_folder() as folder:
        output_of("dpkg-deb", "--raw-extract", package, folder / "root")
        yield folder / "root"


def field(package, name):
    return output_of("dpkg-deb", "--field", package, name).strip()


def related(package, relation):
    return {entry.split()[0] for entry in field(package, relation).split(",")}


def owners_of_needed_libraries(binaries):
    """Of those that they name themselves, less ours and NVIDIA's."""
    names = set(re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "-d", *binaries)))
    patterns = [f"*/{name}" for name in names if not NVIDIA.search(name) and "elastic" not in name]
    lines = output_of("dpkg-query", "--search", *patterns).splitlines()
    native = ":" + output_of("dpkg", "--print-architecture").strip()
    return {line.split(":")[0] for line in lines if f"{native}: " in line}


def test_it_has_everything_and_only_root_may_change_it(package, root):
    version = output_of(root / "usr/bin/elastic-agent", "--version").split()[-1]
    architecture = output_of("dpkg", "--print-architecture").strip()
    assert package.name == f"elastic-train_{version}_{architecture}.deb"
    assert field(package, "Maintainer") == "Test Builder <builder@example.org>"
    check_contents(root / "usr")
    for line in output_of("dpkg-deb", "--contents", package).splitlines():
        assert re.match("(-rw-r--r--|[-d]rwxr-xr-x|lrwxrwxrwx) root/root ", line), line
    links = [path for path in root.rglob("*") if path.is_symlink()]
    assert [path.name for path in links if not path.exists()] == ["LICENSE"]  # Debian's own copy


def test_its_service_is_configurable_and_not_enabled(root):
    unit = (root / "usr/lib/systemd/system/elastic-train.service").read_text()
    (settings,) = re.findall("^EnvironmentFile=/(.*)", unit, re.MULTILINE)
    assert (root / "DEBIAN/conffiles").read_text() == f"/{settings}\n"
    named = re.findall(
        "^(?:ExecStart|ELASTIC_JOB)=/(.*)", unit + (root / settings).read_text(), re.MULTILINE
    )
    assert [(root / path).is_file() for path in named] == [True, True]
    assert [path.name for path in root.rglob("*.service")] == ["elastic-train.service"]


def test_it_depends_on_what_it_links_to_but_nothing_of_nvidia(package, root):
    modules = list(root.glob("usr/lib/**/elastic-train/*.so"))
    assert len(modules) == len(list(BIN.parent.glob("lib/elastic-train/*.so")))
    binaries = [*root.glob("usr/bin/*"), *root.glob("usr/lib/**/libelastic.so.0"), *modules]
    assert related(package, "Depends") == owners_of_needed_libraries(binaries) | {"libarchive13"}
    assert "libarchive" not in output_of("readelf", "-d", *binaries)  # it would bring ICU along
    assert "etcd-server" in related(package, "Recommends")
    assert "dataset-fashion-mnist" in related(package, "Suggests")


@pytest.mark.needs("cuda", "patchelf")
def test_without_the_libraries_of_nvidia_it_uses_the_cpu_and_says_why(root, job):
    modules = list(root.glob("usr/lib/**/elastic-train/*.so"))
    output_of("patchelf", "--replace-needed", "libcudart.so.13", "libabsent.so.13", *modules)
    output = run(root / "usr/bin/elastic-train", job, "--check").stderr
    assert re.search("computing on the CPU: .*libabsent.so.13", output)


@pytest.mark.needs("lintian")
def test_lintian_has_no_complaint(package):
    output_of("lintian", "--fail-on", "error,warning", package)


def test_an_ordinary_user_trains_with_it(root, data, reference):
    home = Home(root.parent / "home", root / "usr")
    check_main_job(home, data, reference)
    check_c_example(home)


def test_cmake_finds_it_through_the_link_of_a_merged_usr(root):
    (root / "lib").symlink_to("usr/lib")
    example, build = root / "usr/share/elastic-train/examples/c", root.parent / "build"
    output_of("cmake", "-S", example, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={root}")
    output_of("cmake", "--build", build)


@needs_pytorch
def test_its_python_package_uses_its_library(root, tmp_path):
    (library,) = root.glob("usr/lib/**/libelastic.so.0")
    check_python_package(root / "usr/lib/python3/dist-packages", library.resolve(), tmp_path)


def test_removing_keeps_the_settings_and_purging_leaves_nothing(package, tmp_path):
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log"]
    dpkg.append("--force-depends,not-root,script-chrootless,bad-path")
    output_of(*dpkg, "--install", package)
    settings = root / "etc/default/elastic-train"
    settings.write_text("ELASTIC_NODES=2\n")
    output_of(*dpkg, "--install", package)
    python = root / "usr/lib/python3/dist-packages/elastic_train"
    assert compileall.compile_file(python / "__init__.py", quiet=1)  # as importing it would
    output_of(*dpkg, "--remove", "elastic-train")
    assert settings.read_text() == "ELASTIC_NODES=2\n"
    output_of(*dpkg, "--purge", "elastic-train")
    assert [path.name for path in root.iterdir()] == ["var"]
