"""What another user of the machine can do to a job, and where its etcd and its secret are kept."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BIN, PATIENCE_S, Toy, environment, processes_naming, run, wait_for
from network import listeners

NOBODY = pwd.getpwnam("nobody")
SECRET = "correct horse battery staple"


@pytest.fixture
def public():
    """A folder that every user may read, unlike pytest's."""
    if os.getuid() != 0:
        assert not os.environ.get("CI"), "CI must run as root"
        pytest.skip("needs root, to act as another user")
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def public_toy(public):
    made = Toy(public)
    made.work.mkdir(0o755)  # one that the agent made would be closed to others
    yield made
    made.close()


def as_nobody(*command):
    ids = [f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups"]
    return subprocess.run(
        ["setpriv", *ids, *command],
        capture_output=True,
        text=True,
        cwd="/",
        env=environment(),
        timeout=PATIENCE_S,
    )


def etcd_of(toy):
    """The private etcd's process and its keeper's."""
    found = {
        argv[0] == "etcd": pid
        for pid, argv in processes_naming(toy.work).items()
        if argv[0] == "etcd" or "--keep-etcd" in argv
    }
    return found[True], found[False]


def test_another_user_can_neither_steer_a_job_nor_read_its_secret(public_toy, public):
    node = public_toy.start(TMPDIR=public)
    node.wait_training(1)
    assert not listeners(etcd_of(public_toy)[0])
    (folder,) = public.glob("elastic-etcd-*")
    program, where = shutil.copy(BIN / "elastic-ctl", public), ("--work-dir", public_toy.work)

    stop = as_nobody(program, "stop", *where)
    assert stop.returncode == 1
    assert "only its user (0) can reach" in stop.stderr
    call = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    sockets = [path for path in folder.iterdir() if path.is_socket()]
    assert len(sockets) == 2
    for path in sockets:
        assert "PermissionError" in as_nobody("/usr/bin/python3", "-c", call, path).stderr
    assert "Permission denied" in as_nobody("cat", public_toy.work / ".locks/secret").stderr
    assert "from the events" in as_nobody(program, "status", *where).stderr
    public_toy.work.chmod(0o700)
    assert "Permission denied" in as_nobody(program, "stop", *where).stderr

    node.wait_training(1)
    run("elastic-ctl", "stop", *where)
    node.wait_exit(3)
    wait_for(lambda: not folder.exists(), "the keeper to clear up")


def test_a_secret_or_an_etcd_that_another_user_made_is_refused(public_toy, public):
    secret = public_toy.work / ".locks/secret"
    secret.parent.mkdir()
    secret.write_text(SECRET)
    os.chown(secret, NOBODY.pw_uid, -1)
    node = public_toy.start()
    node.wait_exit(2)
    assert f"{secret} belongs to another user ({NOBODY.pw_uid})" in node.output
    wait_for(lambda: not processes_naming(public_toy.work), "the private etcd to end")

    # As Kubernetes mounts it: another user's, and readable through the group.
    secret.chmod(0o440)
    options = ("--nodes", "1:2", "--secret-file", secret)
    node = public_toy.start(*options, TMPDIR=public)
    node.wait_training(1)
    assert not node.warnings
    (folder,) = public.glob("elastic-etcd-*")
    os.chown(folder, NOBODY.pw_uid, -1)
    late = public_toy.start(*options)
    late.wait_exit(2)
    assert f"the etcd of {public_toy.work} belongs to another user" in late.output


def test_a_given_secret_file_that_all_can_read_is_named_and_one_they_can_write_refused(public):
    path = public / "secret"
    path.write_text(SECRET)
    words = ("elastic-agent", "--secret-file", path, "--dry-run", "missing.json")
    for mode, message in [(0o644, "any user of this machine can read"), (0o666, "chmod 600")]:
        path.chmod(mode)
        assert message in run(*words, expect=2).stderr


def test_a_released_secret_is_kept_and_made_private(toy):
    secret = toy.work / ".locks/secret"
    secret.parent.mkdir(parents=True)
    secret.write_text(SECRET)
    secret.chmod(0o640)
    first = toy.start("--nodes", 2)
    toy.start("--nodes", 2, ELASTIC_SECRET=SECRET)
    first.wait_training(2)
    assert (secret.stat().st_mode & 0o777, secret.read_text()) == (0o600, SECRET)


def test_long_paths_work_and_a_killed_keeper_leaves_nothing(toy, tmp_path):
    """Both paths are longer than a socket's address may be."""
    toy.work = tmp_path / ("w" * 200) / ("ork" * 80)
    local = tmp_path / "t, ".ljust(180 - len(str(tmp_path)), "t")
    local.mkdir()
    node = toy.start("--nodes", "1:2", TMPDIR=local)
    node.wait_training(1)
    (first,) = local.glob("elastic-etcd-*")
    assert (first / "data").is_dir()
    assert not [path for path in (toy.work / ".locks").iterdir() if not path.is_file()]

    os.kill(etcd_of(toy)[1], signal.SIGKILL)
    wait_for(lambda: not first.exists(), "the next keeper's start")
    late = toy.start("--nodes", "1:2", TMPDIR=local)
    late.wait_training(2)
    run("elastic-ctl", "stop", "--work-dir", toy.work)
    wait_for(lambda: not processes_naming(toy.work), "the private etcd to end")
    assert not list(local.glob("elastic-etcd-*"))


def test_without_a_local_folder_the_agent_says_what_to_set(toy, tmp_path):
    node = toy.start(TMPDIR=tmp_path / "missing")
    node.wait_exit(2)
    assert f"set TMPDIR to another than {tmp_path}/missing" in node.output
