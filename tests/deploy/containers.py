"""Containers without an engine: real namespaces, mounts and users, by way of bubblewrap."""

import contextlib
import json
import os
import select
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import BIN, PATIENCE_S, wait_for

USER = (10001, 10001)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Mount:
    source: Path
    target: str
    read_only: bool = False

    def words(self):
        return ["--ro-bind" if self.read_only else "--bind", self.source, self.target]


def owned_folder(path, user=USER):
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, *user)
    return path


def stand_in_image():
    """In place of an image: this machine's /usr, and the build under test."""
    words = ["--ro-bind", "/usr", "/usr", "--dir", "/opt", "--ro-bind", BIN.parent, "/opt/build"]
    for name in ("/bin", "/sbin", "/lib", "/lib64"):
        words += ["--ro-bind-try", name, name]
    words += ["--dir", "/etc"]
    for name in ("ld.so.cache", "alternatives", "nsswitch.conf"):
        words += ["--ro-bind", f"/etc/{name}", f"/etc/{name}"]
    words += ["--dir", "/etc/ssl", "--ro-bind", "/etc/ssl/openssl.cnf", "/etc/ssl/openssl.cnf"]
    return words


def descendants(pid):
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return found + [further for child in found for further in descendants(child)]


def name_of(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/comm").read_text().strip()


@contextlib.contextmanager
def frozen(pids):
    """Holds workers still, so that their job cannot finish while a test is waiting for others."""
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


class Container:
    """Runs `command` as process 1, in the network namespace of `host` or else in ours."""

    def __init__(
        self,
        command,
        log,
        *,
        root=None,
        mounts=(),
        variables=None,
        user=USER,
        cwd="/",
        host=None,
        hostname="container",
        read_only=True,
    ):
        self.log = log
        words = ["bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--unshare-ipc"]
        words += ["--unshare-uts", "--hostname", hostname]
        words += ["--bind", root, "/"] if root else stand_in_image()
        words += ["--proc", "/proc", "--dev", "/dev"]
        for mount in sorted(mounts, key=lambda mount: mount.target):
            # bubblewrap would make the missing parents for root alone.
            for parent in reversed(Path(mount.target).parents):
                words += ["--dir", parent]
            words += mount.words()
        words += ["--remount-ro", "/"] if read_only else []
        path = PATH if root else f"/opt/build/bin:{PATH}"
        words += ["--chdir", cwd, "--clearenv"]
        for name, value in ({"PATH": path} | (variables or {})).items():
            words += ["--setenv", name, str(value)]
        self.launch([*(host.prefix if host else []), *words], [*self.become(user), *command])

    @staticmethod
    def become(user):
        if user == (0, 0):
            return []
        words = ["setpriv", f"--reuid={user[0]}", f"--regid={user[1]}", "--clear-groups"]
        return [*words, "--no-new-privs", "--inh-caps=-all", "--pdeathsig=KILL"]

    def launch(self, sandbox, command):
        ours, theirs = os.pipe()
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*sandbox, "--info-fd", str(theirs), *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs],
            )
        os.close(theirs)
        with open(ours) as pipe:
            info = pipe.read()
        assert info, self.output
        self.pid = json.loads(info)["child-pid"]
        self.pidfd = None
        with contextlib.suppress(ProcessLookupError):
            self.pidfd = os.pidfd_open(self.pid)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def exit_code(self):
        return self.process.poll()

    def named(self, name):
        """Its processes of that name, by the ids that they have outside."""
        return [pid for pid in descendants(self.process.pid) if name_of(pid) == name]

    def signal(self, number):
        if self.exit_code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait_until(self, condition, what):
        def check():
            ended = self.exit_code is not None
            value = condition()
            assert value or not ended, f"it ended before {what}:\n{self.output}"
            return value

        return wait_for(check, what)

    def wait_output(self, text):
        self.wait_until(lambda: text in self.output, repr(text))

    def wait_exit(self, expect=0, timeout=PATIENCE_S):
        assert self.process.wait(timeout) == expect, self.output
        return self.output

    def close(self):
        # Process 1 can outlive bubblewrap, which goes with the thread that started it.
        if self.pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
            assert select.select([self.pidfd], [], [], PATIENCE_S)[0], "the container lives on"
            os.close(self.pidfd)
            self.pidfd = None
        self.process.wait()
        print(f"--- {self.log.name}\n{self.output[-5000:]}")
