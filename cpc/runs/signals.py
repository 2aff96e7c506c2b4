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
    """From `listen` until the context ends, a signal only sets `received`.

    Before that there is nothing to save, and a signal ends the process as usual. A process that
    is still alive GRACE_SECONDS after one, as when a peer or a disk is stuck, exits unsaved.
    """

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        return self

    def listen(self) -> None:
        # A Python handler cannot run while the main thread waits in a collective; this socket can.
        wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._done, self._has_peers = threading.Event(), ranks.count() > 1
        self._earlier_waker = signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=self._enforce_grace, args=[wakeups], daemon=True).start()
        self._handlers = {each: signal.signal(each, self._note) for each in STOP_SIGNALS}

    def take_back_signals(self) -> None:
        """Undo a library's own handlers. Triton's compiler installs one that swallows SIGUSR1."""
        for number in self._handlers:
            signal.signal(number, self._note)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._handlers:
            if kind is Stopped and self._has_peers:
                # srun sends SIGTERM to the other ranks when the first exits. A rank that died of it
                # would change the job's status, and so keep it from being requeued.
                self._handlers[signal.SIGTERM] = signal.SIG_IGN
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(self._earlier_waker)
            self._done.set()
            self._waker.close()

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.
        self.received = self.received or number

    def _enforce_grace(self, wakeups: socket.socket) -> None:
        with wakeups:
            while wakeup := wakeups.recv(1):
                if wakeup[0] in STOP_SIGNALS and not self._done.wait(GRACE_SECONDS):
                    print(
                        f"cpc: still busy {GRACE_SECONDS:.0f} s after the signal, so it exits now; "
                        "the same command continues from the last checkpoint.",
                        file=sys.stderr,
                        flush=True,
                    )
                    os._exit(128 + wakeup[0])
