"""Real servers for the remote cache, and a mock that misbehaves. All listen on 127.0.0.1 alone."""

import contextlib
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest

from tests.waiting import wait_for

PASSWORD, S3_KEY, S3_SECRET = "open/sesame", "dummy-key-id", "dummy-secret"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log access.log;
    client_body_temp_path temporary;
    proxy_temp_path temporary;
    fastcgi_temp_path temporary;
    uwsgi_temp_path temporary;
    scgi_temp_path temporary;
    server {
        listen 127.0.0.1:PORT;
        root files;
        auth_basic cache;
        auth_basic_user_file users;
        location /team/ {
            dav_methods PUT;
            create_full_put_path on;
            client_max_body_size 0;
        }
        location /mirror/ {
            alias files/team/;
        }
    }
}
"""


@pytest.fixture(autouse=True)
def no_other_hosts(monkeypatch):
    """The developer's own keys, endpoints, proxies and Dask settings must not reach these tests."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "DASK_", "DOIT_EDGE_REMOTE", "DOIT_EDGE_DASK")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port=None, **popen):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen) as p:

        def listens():
            assert p.poll() is None, f"{command} has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            if port:
                wait_for(listens)
            yield p
        finally:
            p.kill()


class Nginx:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def url(self, path):
        return f"http://ada:{PASSWORD.replace('/', '%2F')}@127.0.0.1:{self.port}/{path}"

    def requests(self):
        return [line.split('"')[1] for line in (self.folder / "access.log").read_text().splitlines()]


@contextlib.contextmanager
def nginx_in(folder):
    port = free_port()
    (folder / "files").mkdir(parents=True)
    (folder / "users").write_text(f"ada:{{PLAIN}}{PASSWORD}\n")
    (folder / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "these tests need nginx: apt install nginx-light"
    with serving([program, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"], port):
        yield Nginx(folder, port)


@pytest.fixture
def nginx(tmp_path):
    with nginx_in(tmp_path / "nginx") as server:
        yield server


def s3_variables(port):
    endpoint = f"http://127.0.0.1:{port}"
    keys = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET}
    return keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_METADATA_ENDPOINT": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}


@contextlib.contextmanager
def moto_server():
    """Gives the variables that lead to moto, which has an empty bucket called "team"."""
    port = free_port()
    variables = s3_variables(port)
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, env=variables):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"http://127.0.0.1:{port}/team", method="PUT")).close()
        yield variables


@pytest.fixture(scope="module")
def moto():
    with moto_server() as variables:
        yield variables


@pytest.fixture
def mock():
    """A server whose every answer is `mock.answer(handler)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.command, self.path, self.headers))
            with contextlib.suppress(OSError):
                server.answer(self)

        do_HEAD = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.ended = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def clone(toy, name):
    """The same sources at another path, with an empty store."""
    other = type(toy)(toy.folder.with_name(name), cache=toy.folder.with_name(f"{name}-cache"))
    shutil.copytree(toy.folder, other.folder, ignore=shutil.ignore_patterns("build", ".doit*"), dirs_exist_ok=True)
    return other


def all_bytes(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file())
