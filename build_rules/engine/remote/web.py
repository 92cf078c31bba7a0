"""A remote cache that takes GET, HEAD and PUT in Bazel's layout, such as nginx with WebDAV or bazel-remote."""

import contextlib
import functools
import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from build_rules.engine.remote.transport import Absent, Denied, Moved, Refused, Unavailable, counted_blocks

_DENIED = (401, 403, 405, 501)  # What a server answers to a PUT that it is not set up to take.
_TRANSIENT = (408, 429, 500, 502, 503, 504)


class Web:
    def __init__(self, url: str, authorization: str) -> None:
        self._url = url
        self._authorization = authorization
        self._opener = urllib.request.build_opener()

    def has(self, name: str) -> bool:
        try:
            with self._request("HEAD", name):
                return True
        except Absent:
            return False

    def read(self, name: str) -> Generator[bytes, None, None]:
        with self._request("GET", name) as response:
            yield from iter(functools.partial(response.read1, 1 << 20), b"")
            if response.length:
                raise Unavailable("it broke off a download", transient=True)

    def write(self, name: str, source: Path | bytes, moved: Moved) -> None:
        data = source if isinstance(source, bytes) else counted_blocks(source, moved)
        with self._request("PUT", name, data, len(source) if isinstance(source, bytes) else source.stat().st_size):
            pass

    @contextlib.contextmanager
    def _request(
        self, method: str, name: str, data: bytes | Iterable[bytes] | None = None, size: int = 0
    ) -> Iterator[http.client.HTTPResponse]:
        # bazel-remote takes and gives an ActionResult as JSON under exactly these headers (its server/http.go).
        kind = "application/json" if name.startswith("ac/") else "application/octet-stream"
        headers = {"Accept": kind} if data is None else {"Content-Type": kind, "Content-Length": str(size)}
        request = urllib.request.Request(f"{self._url}/{name}", data, headers, method=method)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with self._opener.open(request) as response:
                yield response
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 404 and data is None:
                raise Absent(name) from None
            refusal = Denied if error.code in _DENIED else Refused
            answer = f"it answers {method} with {error.code} {error.reason}"
            raise refusal(answer, transient=error.code in _TRANSIENT) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            dropped = isinstance(cause, ConnectionError | ssl.SSLEOFError | http.client.IncompleteRead)
            raise Unavailable(getattr(cause, "strerror", None) or str(cause), transient=dropped) from None
