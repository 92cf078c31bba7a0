"""A remote cache in an S3 bucket.

The endpoint and the keys come only from the environment. By default the client would guess one of Amazon's hosts, and
ask the instance-metadata service for keys.
"""

import contextlib
import re
from collections.abc import Generator, Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from build_rules.engine import settings
from build_rules.engine.remote.transport import Absent, Denied, Moved, Unavailable, counted_blocks

if TYPE_CHECKING:
    from obstore.store import S3Config

_PART = 5 << 20  # The smallest part of a multipart upload that S3 accepts.


def configuration() -> "S3Config":
    endpoint = settings.text("AWS_ENDPOINT_URL_S3") or settings.text("AWS_ENDPOINT_URL")
    if not re.fullmatch(r"https?://[^\s@]+", endpoint):
        raise Unavailable("set AWS_ENDPOINT_URL to the service's URL, such as https://s3.eu-west-1.amazonaws.com")
    key, secret = settings.text("AWS_ACCESS_KEY_ID"), settings.text("AWS_SECRET_ACCESS_KEY")
    anonymous = settings.text("AWS_SKIP_SIGNATURE").lower() in ("1", "true")
    if not (anonymous or (key and secret)):
        raise Unavailable("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true")
    # With keys given, even empty ones, the client looks for no others.
    return {
        "endpoint": endpoint.rstrip("/"),
        "access_key_id": key,
        "secret_access_key": secret,
        "skip_signature": anonymous,
    }


class Bucket:
    def __init__(self, bucket: str, prefix: str) -> None:
        config = configuration()
        from obstore.store import S3Store

        with _translated():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config=config,
                # obstore's timeout covers a whole download, however large. `transfer` checks the rate instead.
                client_options={"allow_http": True, "timeout": timedelta(days=1)},
                retry_config={"max_retries": 2},
            )

    def has(self, name: str) -> bool:
        try:
            with _translated():
                self._store.head(name)
        except Absent:
            return False
        return True

    def read(self, name: str) -> Generator[bytes, None, None]:
        with _translated():
            yield from map(bytes, self._store.get(name).stream(min_chunk_size=1 << 16))

    def write(self, name: str, source: Path | bytes, moved: Moved) -> None:
        if isinstance(source, Path) and source.stat().st_size <= _PART:
            source = b"".join(counted_blocks(source, moved))
        try:
            with _translated():
                data = counted_blocks(source, moved) if isinstance(source, Path) else source
                self._store.put(name, data, chunk_size=_PART, max_concurrency=2)
        except Absent:
            raise Unavailable("there is no such bucket") from None


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    from obstore.exceptions import BaseError, NotFoundError, PermissionDeniedError, UnauthenticatedError

    try:
        yield
    except (FileNotFoundError, NotFoundError):
        raise Absent from None
    except (PermissionDeniedError, UnauthenticatedError):
        raise Denied("access is denied") from None
    except (BaseError, OSError, ValueError) as error:
        raise Unavailable(_short_cause(str(error))) from None


def _short_cause(message: str) -> str:
    """Shorten obstore's message. The service's answer in it can quote the request and its keys, so take only a code."""
    if answer := re.search(r"<Code>(\w+)</Code>", message) or re.search(r"status code: (\d+[\w ]*)", message):
        return f"it answers {answer[1]}"
    cause = message.partition("\n")[0].removeprefix("Generic S3 error: ").rpartition(" - ")[2]
    if cause.startswith("HTTP error"):
        return f"the connection to {configuration()['endpoint']} failed"
    return cause
