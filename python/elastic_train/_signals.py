"""The signals that make a process finish its step and leave, and the output that they may end."""

import _thread
import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator

from ._library import EXIT_LEFT

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def _announce_leaving() -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"leaving after this step (Ctrl-C again exits at once)\n")


def discard_dead_output() -> None:
    """A terminal may hang up, and Ctrl-C also ends the `tee` in a pipeline. The script's next print
    would then raise, most likely after a commit, when the state cannot be saved."""
    streams = select.poll()
    for descriptor in (1, 2):
        streams.register(descriptor, 0)
    for descriptor, events in streams.poll(0):
        if events & (select.POLLERR | select.POLLHUP):
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)


@contextlib.contextmanager
def leave_on_signal(leave: Callable[[], None]) -> Iterator[None]:
    """A signal that the script handles or ignores stays its own."""
    interrupted = False

    def handle(number: int, _frame: object) -> None:
        nonlocal interrupted
        if number == signal.SIGINT:
            if interrupted:
                os._exit(EXIT_LEFT)
            interrupted = True
            # Standard error may be blocked, and `threading` takes locks, as a handler must not.
            _thread.start_new_thread(_announce_leaving, ())
        leave()
        discard_dead_output()

    usual = (signal.SIG_DFL, signal.default_int_handler)
    in_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in _SIGNALS if in_main and signal.getsignal(number) in usual]
    earlier = {number: signal.signal(number, handle) for number in ours}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)
