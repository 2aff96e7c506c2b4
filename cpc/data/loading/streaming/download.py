"""An HTTP(S) file read from start to end, across dropped connections.

webdataset's own opener runs curl, which cannot go on from the middle of a file.
"""

from collections.abc import Buffer
from contextlib import suppress
from io import RawIOBase
from threading import Event

import requests
import urllib3

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError

TIMEOUT_SECONDS = 30
# Seconds before each further try that follows no progress: brief at a job's start, when the address
# may simply be wrong, and about ten minutes in all once it is training.
FIRST_WAITS = (0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 4.0)
LATER_WAITS = (*FIRST_WAITS, 8.0, 15.0, *[30.0] * 19)
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


class Download(RawIOBase):
    """Setting `closed` ends any waiting. Without one, it gives up after a few seconds."""

    def __init__(self, url: str, closed: Event | None) -> None:
        self._url, self._name = url, without_secrets(url)
        self._closed, self._waits = (closed, LATER_WAITS) if closed else (Event(), FIRST_WAITS)
        self._response: requests.Response | None = None
        self._version: tuple[int, str | None] | None = None
        self._position = self.size = 0
        self._read_some(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer`, unless the file ends first."""
        room, filled = memoryview(buffer), 0
        while filled < len(room) and (piece := self._read_some(len(room) - filled)):
            room[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None

    def _read_some(self, size: int) -> bytes:
        if self._position == self.size > 0:
            return b""
        for wait in self._waits:
            if self._closed.wait(wait):
                raise InputError(f"{self._name} is no longer wanted.")
            try:
                self._response = self._response or self._connect()
                piece: bytes = self._response.raw.read1(size) if size else b""
                if size and not piece and self._position < self.size:  # It sent a shorter range.
                    raise urllib3.exceptions.ProtocolError
            except NETWORK_ERRORS as error:
                self._disconnect()
                is_status = isinstance(error, requests.HTTPError)
                cause = str(error) if is_status else type(error).__name__  # Others quote the URL.
            else:
                self._position += len(piece)
                return piece
        raise InputError(
            f"{self._name} failed {len(self._waits)} times in a row ({cause}); "
            "check the address and the network, then run the same command again."
        )

    def _connect(self) -> requests.Response:
        headers = {"Range": f"bytes={self._position}-", "Accept-Encoding": "identity"}
        response = self._response = requests.get(
            self._url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        )
        status = f"HTTP {response.status_code}"
        if response.status_code in PASSING_STATUSES:
            raise requests.HTTPError(status)
        if response.status_code not in (200, 206):
            self._disconnect()
            raise InputError(f"{self._name} gave {status}; correct the URL, or sign it anew.")
        is_ranged = response.status_code == 206
        size = response.headers.get("Content-Range" if is_ranged else "Content-Length", "")
        with suppress(ValueError):
            self.size = int(size.rpartition("/")[2])
        version = self.size, response.headers.get("ETag")
        if self._version not in (None, version):
            raise InputError(f"{self._name} changed during the run; restore it, and run again.")
        self._version, unwanted = version, 0 if is_ranged else self._position
        while unwanted and (piece := response.raw.read(min(unwanted, 2**20))):
            unwanted -= len(piece)
        return response
