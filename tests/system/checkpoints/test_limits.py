"""What could never be saved or sent is refused before the first step."""

import subprocess

import pytest
from harness import local_events, run


def refusal(node):
    node.wait_exit(2)
    assert node.step == 0
    return node.wait_event("error")["message"]


@pytest.mark.parametrize(
    ("length", "nodes", "said"),
    [
        (9 << 20, "1", "far too many"),
        (2 << 20, "1", "room for 1048576"),
        (50_000, "1:1000", "lower maximum"),
    ],
)
def test_settings_that_etcd_could_not_hold(toy, length, nodes, said):
    toy.configure(epochs=1, setting_bytes=length)
    assert said in refusal(toy.start("--nodes", nodes))


def test_a_manifest_that_would_be_too_large(toy):
    toy.configure(epochs=1, setting_bytes=63 << 20)
    result = run(toy.programs / "elastic-train", toy.job, "--work-dir", toy.work, expect=2)
    assert "could never be saved" in result.stderr
    assert not local_events(toy.work)("step")


def test_a_file_in_place_of_the_checkpoint_folder(toy):
    toy.configure(epochs=1)
    toy.work.mkdir(exist_ok=True)
    (toy.work / "checkpoints").touch()
    assert "no checkpoint could be saved" in refusal(toy.start())


def test_a_checkpoint_folder_that_is_read_only(toy):
    toy.configure(epochs=1)
    folder = toy.work / "checkpoints"
    folder.mkdir(parents=True)
    script = 'mount -t tmpfs -o ro none "$0" && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, folder]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    assert "Read-only file system" in refusal(toy.start(prefix=prefix))
