"""Cleanup on SIGTERM and SIGHUP, whose default action skips `finally` blocks."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """On a termination signal, raise SystemExit in the block, then terminate by that signal.

    A signal that is ignored or already has a handler is not changed. Only the main thread can install handlers.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [number for number in _SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    received_signal = None

    def raise_exit(number: int, _frame: object) -> None:
        nonlocal received_signal
        if received_signal is None:  # a second signal must not interrupt the cleanup
            received_signal = number
            raise SystemExit(128 + number)

    try:
        for number in handled_signals:
            signal.signal(number, raise_exit)
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signal is not None:
            signal.raise_signal(received_signal)
