"""Reads an HTTP(S) file from start to end, across dropped connections.

webdataset's own opener runs curl, which cannot continue from the middle of a file.
"""

from collections.abc import Buffer
from contextlib import suppress
from http import HTTPStatus
from io import RawIOBase
from threading import Event

import requests
import urllib3

from cpc.data.loading.streaming.urls import without_secrets
from cpc.errors import InputError

TIMEOUT_SECONDS = 30
# These are the seconds to wait before each attempt that follows no progress. They are brief at a
# job's start, when the address may simply be wrong, and about ten minutes in all during training.
FIRST_WAITS = (0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 4.0)
LATER_WAITS = (*FIRST_WAITS, 8.0, 15.0, *[30.0] * 19)
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


class Download(RawIOBase):
    """A remote file that reconnects after a failure, and continues from the same byte.

    Args:
        url: The file's address. Messages show it without its password and its query.
        closed: Setting this event ends any wait to reconnect. With an event, the download retries
            for about ten minutes. With None, it gives up after a few seconds.

    Attributes:
        size: The file's size in bytes, or 0 if the server does not say.
    """

    def __init__(self, url: str, closed: Event | None) -> None:
        self._url = url
        self._name = without_secrets(url)
        self._closed = closed or Event()
        self._waits = LATER_WAITS if closed else FIRST_WAITS
        self._response: requests.Response | None = None
        self._version: tuple[int, str | None] | None = None  # The size and the ETag.
        self._position = 0
        self.size = 0
        self._read_with_retries(0)  # This connects, and so learns the size.

    def readable(self) -> bool:
        """Return True, so that a `BufferedReader` accepts the download."""
        return True

    def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer`, unless the file ends first, and return the number of bytes read."""
        view = memoryview(buffer)
        filled = 0
        while filled < len(view):
            piece = self._read_with_retries(len(view) - filled)
            if not piece:
                break
            view[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    def close(self) -> None:
        """Close the file, and drop its connection."""
        self._disconnect()
        super().close()

    def _read_with_retries(self, limit: int) -> bytes:
        """Return the next bytes, at most `limit` of them. There are none at the file's end."""
        if self.size > 0 and self._position == self.size:
            return b""
        for seconds in self._waits:
            if self._closed.wait(seconds):
                raise InputError(f"{self._name} is no longer wanted.")
            try:
                return self._read_once(limit)
            except NETWORK_ERRORS as error:
                self._disconnect()
                # The text of any other error would quote the URL, and so its secrets.
                is_status = isinstance(error, requests.HTTPError)
                cause = str(error) if is_status else type(error).__name__
        raise InputError(
            f"{self._name} failed {len(self._waits)} times in a row ({cause}); "
            "check the address and the network, then run the same command again."
        )

    def _read_once(self, limit: int) -> bytes:
        response = self._connect() if self._response is None else self._response
        if limit == 0:
            return b""
        piece: bytes = response.raw.read1(limit)
        if not piece and self._position < self.size:  # The server sent a shorter range.
            raise urllib3.exceptions.ProtocolError
        self._position += len(piece)
        return piece

    def _connect(self) -> requests.Response:
        """Open a response whose next byte is the one at the current position."""
        headers = {"Range": f"bytes={self._position}-", "Accept-Encoding": "identity"}
        response = requests.get(self._url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
        self._response = response
        status = f"HTTP {response.status_code}"
        if response.status_code in TRANSIENT_STATUSES:
            raise requests.HTTPError(status)
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            self._disconnect()
            raise InputError(f"{self._name} gave {status}; correct the URL, or sign it again.")

        is_ranged = response.status_code == HTTPStatus.PARTIAL_CONTENT
        size_header = response.headers.get("Content-Range" if is_ranged else "Content-Length", "")
        with suppress(ValueError):
            self.size = int(size_header.rpartition("/")[2])
        version = self.size, response.headers.get("ETag")
        if self._version not in (None, version):
            raise InputError(f"{self._name} changed during the run; restore it, and run again.")
        self._version = version

        if not is_ranged:  # A server that ignores ranges sends the file from its start.
            _discard(response, self._position)
        return response

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None


def _discard(response: requests.Response, count: int) -> None:
    """Read past the next `count` bytes of `response`, or to its end if that comes first."""
    while count:
        piece = response.raw.read(min(count, 2**20))
        if not piece:
            return
        count -= len(piece)
