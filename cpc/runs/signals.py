"""Turns the signals that end a job into a request to save and stop."""

import os
import signal
import socket
import sys
import threading
from types import FrameType
from typing import Any

from cpc import ranks
from cpc.errors import Stopped
from cpc.processes import STOP_SIGNALS

GRACE_SECONDS = 60.0


class StopRequest:
    """A context in which, once `listen` is called, a stop signal only sets `received`.

    Before that there is nothing to save, and a signal ends the process as usual. A process that
    is still alive GRACE_SECONDS after one, as when a peer or a disk is stuck, exits unsaved.

    Attributes:
        received: The number of the first signal that arrived, or 0.
    """

    def __init__(self) -> None:
        self.received = 0
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        return self

    def listen(self) -> None:
        """Install the signal handlers, and start the thread that enforces the grace period."""
        # A Python handler cannot run while the main thread waits in a collective; this socket can.
        wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._done = threading.Event()
        self._has_peers = ranks.count() > 1
        self._earlier_waker = signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=self._enforce_grace, args=[wakeups], daemon=True).start()
        self._earlier_handlers = {
            number: signal.signal(number, self._on_signal) for number in STOP_SIGNALS
        }

    def take_back_signals(self) -> None:
        """Undo a library's own handlers. Triton's compiler installs one that swallows SIGUSR1."""
        for number in self._earlier_handlers:
            signal.signal(number, self._on_signal)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._earlier_handlers:  # It never listened.
            return
        if kind is Stopped and self._has_peers:
            # srun sends SIGTERM to the other ranks when the first exits. A rank that died of it
            # would change the job's status, and so keep it from being requeued.
            self._earlier_handlers[signal.SIGTERM] = signal.SIG_IGN
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._earlier_waker)
        self._done.set()
        self._waker.close()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.
        self.received = self.received or number

    def _enforce_grace(self, wakeups: socket.socket) -> None:
        """End the process if it outlives a stop signal by GRACE_SECONDS."""
        with wakeups:
            while True:
                message = wakeups.recv(1)  # Python writes each signal's number as one byte.
                if not message:
                    return
                number = message[0]
                if number in STOP_SIGNALS and not self._done.wait(GRACE_SECONDS):
                    print(
                        f"cpc: still busy {GRACE_SECONDS:.0f} s after the signal, so it exits now; "
                        "the same command continues from the last checkpoint.",
                        file=sys.stderr,
                        flush=True,
                    )
                    os._exit(128 + number)
