"""Reads DOIT_EDGE_REMOTE_CACHE. No message quotes it, since it may hold a password."""

import base64
import functools
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.engine import settings
from build_rules.engine.remote.folder import Folder
from build_rules.engine.remote.s3 import Bucket
from build_rules.engine.remote.transport import Transport
from build_rules.engine.remote.web import Web

_FORMS = "write a folder, http(s)://HOST/PATH or s3://BUCKET/PREFIX; in a password, write / ? # as %2F %3F %23"


class Address(Struct, frozen=True):
    shown: str  # Without credentials.
    connect: Callable[[], Transport]


def parse(text: str) -> Address:
    if not re.search(r"://|^(https?|s3):", text, re.IGNORECASE):
        if re.fullmatch(r"[^/\\]+:[^/\\]*@.*|[\w.-]{2,}:[0-9]+(/.*)?", text):
            raise EdgeError("this looks like a URL without its http:// or https://", where=settings.REMOTE, fix=_FORMS)
        return _folder(text)
    try:
        url = urllib.parse.urlsplit(text)
        host = url.netloc.rpartition("@")[2]
        plain = url.port != 0 and not (url.query or url.fragment or "@" in url.path)
    except ValueError:
        plain = False
    if plain and url.scheme == "file" and host in ("", "localhost"):
        return _folder(urllib.request.url2pathname(url.path))
    if plain and host and url.scheme in ("http", "https"):
        shown = f"{url.scheme}://{host}{urllib.parse.quote(url.path.rstrip('/'), safe='/%:+=,')}"
        return Address(shown, functools.partial(Web, shown, _authorization(url)))
    if plain and host and url.scheme == "s3" and host == url.netloc:
        return Address(text.rstrip("/"), functools.partial(Bucket, host, url.path.strip("/")))
    raise EdgeError("this is not the address of a cache", where=settings.REMOTE, fix=_FORMS)


def _folder(text: str) -> Address:
    path = os.path.abspath(os.path.expanduser(text))
    return Address(path, functools.partial(Folder, Path(path)))


def _authorization(url: urllib.parse.SplitResult) -> str:
    if token := settings.text(settings.REMOTE_TOKEN):
        if not re.fullmatch(r"[!-~]+", token):
            raise EdgeError("a token holds only printable ASCII, and no spaces", where=settings.REMOTE_TOKEN)
        return f"Bearer {token}"
    if url.username is None:
        return ""
    return "Basic " + base64.b64encode(urllib.parse.unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
