"""SIGTERM and Ctrl-C. Both unwind the main thread at once, since every write is all or nothing.

Work that has something to save first puts them off with `deferred`.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Python drops an exception that is raised during garbage collection, so the signal is noted too.
_received: list[int] = []


class Stopped(KeyboardInterrupt):
    """Not an `Exception`, so that nothing catches it by mistake."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """For the command line: either signal raises `Stopped`."""

    def stop(number: int, _: FrameType | None) -> None:
        _received.append(number)
        raise Stopped(number)

    try:
        with _handled_by(stop):
            yield
    except Exception:
        # Compiled code that is interrupted, above all while it is imported, raises what it likes.
        raise_if_stopped()
        raise
    finally:
        _received.clear()


def by_force() -> contextlib.AbstractContextManager[None]:
    """For a long call into compiled code, during which Python would answer no signal."""
    return _handled_by(signal.SIG_DFL)


def raise_if_stopped() -> None:
    if _received:
        raise Stopped(_received[0])


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a signal has come. It takes effect when the block ends.

    A second signal does not wait.
    """
    waiting: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if waiting:
            raise Stopped(number)
        waiting.append(number)

    with _handled_by(note):
        yield lambda: bool(waiting or _received)
    if waiting:
        signal.raise_signal(waiting[0])
    raise_if_stopped()


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None] | int) -> Iterator[None]:
    """Leaves alone a signal that is ignored, or whose handler Python could not put back."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
