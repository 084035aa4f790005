"""The signals that make a process finish its step and leave."""

import _thread
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from ._library import EXIT_LEFT

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def _announce_leaving() -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"leaving after this step (Ctrl-C again exits at once)\n")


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
