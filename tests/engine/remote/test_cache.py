"""The remote cache against servers that are down, slow, strict or wrong."""

import hashlib
import json
import random
import tracemalloc

import pytest

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.engine.files import File
from build_rules.engine.job import Entry, Job, seal
from build_rules.engine.remote import s3, transport
from build_rules.engine.remote.cache import RemoteCache
from build_rules.engine.remote.transport import Unavailable
from build_rules.engine.store import Store
from tests.engine.remote.conftest import S3_KEY, free_port, s3_variables

JOB = Job("a:b", "", "", {}, {}, [], {}, {"result": "build/out/"}, {})


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Machine:
    def __init__(self, folder, address):
        self.store, self.warnings = Store(folder), []
        self.cache = RemoteCache(str(address), self.store, self.warnings.append)

    def make(self, content=b"firmware"):
        tree = {"bin/run": File(self.store.receive([content]), True), "empty": File(self.store.receive([]))}
        return Entry({"build/out": tree}, Result("fine"))

    def only_warning(self):
        """What a lookup, an upload and another lookup cost together."""
        assert self.cache.fetch(JOB) is None
        assert not self.cache.share(JOB, self.make())
        assert self.cache.fetch(JOB) is None
        (warning,) = self.warnings
        return warning


@pytest.fixture
def machine(tmp_path):
    return lambda address: Machine(tmp_path / f"store-{random.getrandbits(64)}", address)


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "http", "s3"])
def test_a_large_file_is_streamed_both_ways(machine, kind, request, monkeypatch, tmp_path):
    address = {"folder": tmp_path / "remote", "s3": "s3://team"}.get(kind)
    if kind == "s3":
        use(monkeypatch, request.getfixturevalue("moto"))
    address = address or request.getfixturevalue("nginx").url("team")
    content = random.Random(0).randbytes(24 << 20)
    first, second = machine(address), machine(address)
    entry = first.make(content)
    tracemalloc.start()
    try:
        assert first.cache.share(JOB, entry)
        assert second.cache.fetch(JOB) == entry
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()
    assert second.store.path("cas", sha256(content)).read_bytes() == content


def test_an_entry_is_an_action_result_whose_files_are_under_their_hashes(machine, tmp_path):
    first = machine(tmp_path / "remote")
    first.cache.share(JOB, first.make())
    result = json.loads((tmp_path / "remote/ac" / JOB.key).read_text())
    digest = {"hash": sha256(b"firmware"), "sizeBytes": "8"}
    assert result["outputFiles"][0] == {"path": "build/out/bin/run", "digest": digest, "isExecutable": True}
    for digest in [result["stdoutDigest"], *(file["digest"] for file in result["outputFiles"])]:
        data = (tmp_path / "remote/cas" / digest["hash"]).read_bytes()
        assert digest == {"hash": sha256(data), "sizeBytes": str(len(data))}


GOOD = File(sha256(b"firmware"))


@pytest.mark.parametrize(
    "outputs",
    [
        {"dodo.py": {"": GOOD}},
        {"build/out": {}, "dodo.py": {"": GOOD}},
        {},
        *({"build/out": {member: GOOD}} for member in ("../../dodo.py", "a/../../b", "/a", ".", ".git/config", "a\0")),
        {"build/out": {"": GOOD, "a": GOOD}},
        {"build/out": {"a": GOOD, "a/b": GOOD}},
        {"build/out": {"a": File("../ac/x")}},
    ],
)
def test_an_entry_can_name_only_its_steps_own_outputs(machine, tmp_path, outputs):
    first = machine(tmp_path / "remote")
    first.cache.share(JOB, first.make())
    sealed = seal(JOB, Entry(outputs, Result()))
    (tmp_path / "remote/cas" / sha256(sealed)).write_bytes(sealed)
    (tmp_path / "remote/ac" / JOB.key).write_text(json.dumps({"stdoutDigest": {"hash": sha256(sealed)}}))
    second = machine(tmp_path / "remote")
    assert second.cache.fetch(JOB) is None
    assert "has a damaged ac/" in second.warnings[0]
    assert second.store.lookup(JOB) is None


def test_an_entry_under_another_key_is_not_believed(machine, tmp_path):
    first, other = machine(tmp_path / "remote"), Job("a:c", "", "", {}, {}, [], {}, JOB.outputs, {})
    first.cache.share(JOB, first.make())
    (tmp_path / "remote/ac" / JOB.key).rename(tmp_path / "remote/ac" / other.key)
    assert first.cache.fetch(other) is None


@pytest.mark.parametrize("damage", [None, b"", b"<html>Sign in</html>"])
def test_any_one_file_can_be_lost_or_damaged_and_an_upload_mends_it(machine, tmp_path, damage):
    first = machine(tmp_path / "remote")
    first.cache.share(JOB, first.make())
    files = [file for file in (tmp_path / "remote").glob("*/*") if file.read_bytes() != damage]
    assert len(files) >= 3
    for file in files:
        file.unlink() if damage is None else file.write_bytes(damage)
        second = machine(tmp_path / "remote")
        assert second.cache.fetch(JOB) is None
        assert len(second.warnings) == (damage is not None)
        assert second.cache.share(JOB, second.make())
        assert machine(tmp_path / "remote").cache.fetch(JOB) == second.make()


def test_damage_in_the_local_store_is_not_uploaded(machine, tmp_path):
    first = machine(tmp_path / "remote")
    entry = first.make()
    first.store.path("cas", GOOD.digest).write_bytes(b"rot")
    assert not first.cache.share(JOB, entry)
    assert not list(tmp_path.glob("remote/*/*"))


def hang(handler):
    handler.server.ended.wait()


def trickle(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99999\r\nETag: x\r\n")
    handler.wfile.write(b"Last-Modified: Tue, 01 Jan 1980 00:00:00 GMT\r\n\r\n")
    while not handler.server.ended.wait(0.01):
        handler.wfile.write(b" ")


def break_off(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{")


def fail(handler):
    handler.send_error(400, explain=str(handler.headers))


def babble(handler):
    handler.wfile.write(b"SSH-2.0\r\n")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "s3"])
@pytest.mark.parametrize("answer", [hang, trickle, break_off, fail, babble])
def test_a_server_that_misbehaves_costs_one_warning(machine, mock, monkeypatch, short_pauses, scheme, answer):
    mock.answer = answer
    slow = answer in (hang, trickle)
    use(monkeypatch, s3_variables(mock.server_port) | {"DOIT_EDGE_REMOTE_TIMEOUT": "0.2" if slow else "60"})
    address = "s3://team" if scheme == "s3" else f"http://ada:sesame@127.0.0.1:{mock.server_port}"
    warning = machine(address).only_warning()
    assert "is left out of this build" in warning
    assert ("too slow" in warning) == slow
    assert not [secret for secret in ("sesame", "Basic", S3_KEY, "\n") if secret in warning]
    assert {method for method, _, _ in mock.seen} <= {"GET"}


def drop(handler):
    handler.close_connection = True


def answer_500(handler):
    handler.send_error(500)


def serve_files(files, fault):
    """A working cache in the dict `files`. `fault` gets each request first, and returns whether it has answered."""

    def answer(handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        if fault(handler):
            return
        if handler.command == "PUT":
            files[handler.path] = body
        content = b"" if handler.command == "PUT" else files.get(handler.path)
        handler.send_response(404 if content is None else 200)
        handler.send_header("Content-Length", len(content or b""))
        handler.end_headers()
        handler.wfile.write(content if content and handler.command == "GET" else b"")

    return answer


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "_RETRY_AFTER_SECONDS", (0, 0))


@pytest.mark.parametrize("fault", [answer_500, drop, break_off])
def test_each_http_request_may_fail_once(machine, mock, short_pauses, fault):
    failed = set()

    def once(handler):
        if (request := (handler.command, handler.path)) in failed or (fault is break_off and handler.command != "GET"):
            return False
        failed.add(request)
        fault(handler)
        return True

    mock.answer = serve_files({}, once)
    first, second = (machine(f"http://127.0.0.1:{mock.server_port}") for _ in range(2))
    assert first.cache.share(JOB, first.make())
    assert second.cache.fetch(JOB) == first.make()
    assert second.store.path("cas", GOOD.digest).read_bytes() == b"firmware"
    assert first.warnings == second.warnings == []
    assert len(failed) >= 4


@pytest.mark.parametrize(
    ("code", "tries", "advice"), [(500, 3, "its log"), (413, 1, "size limit"), (403, 1, "read-only")]
)
def test_a_failed_upload_advises_read_only_only_if_it_was_forbidden(machine, mock, short_pauses, code, tries, advice):
    mock.answer = serve_files({}, lambda handler: handler.command == "PUT" and not handler.send_error(code))
    first = machine(f"http://127.0.0.1:{mock.server_port}")
    assert not first.cache.upload([first.store.receive([b"firmware"])])
    (warning,) = first.warnings
    assert f"takes no uploads: it answers PUT with {code}" in warning
    assert advice in warning
    assert ("read-only" in warning) == (code == 403)
    assert [method for method, _, _ in mock.seen].count("PUT") == tries


@pytest.mark.parametrize(
    ("answer", "cause"), [(answer_500, "it answers 500 Internal Server Error"), (drop, "the connection to URL failed")]
)
def test_a_fault_of_s3_is_put_in_a_few_words(machine, mock, monkeypatch, answer, cause):
    mock.answer = answer
    use(monkeypatch, s3_variables(mock.server_port))
    cause = cause.replace("URL", f"http://127.0.0.1:{mock.server_port}")
    assert machine("s3://team").only_warning() == f"the remote cache s3://team is left out of this build: {cause}"


def test_a_server_that_takes_no_uploads_is_still_read(machine, nginx):
    first, second = machine(nginx.url("team")), machine(nginx.url("mirror"))
    first.cache.share(JOB, first.make())
    assert not second.cache.share(JOB, second.make(b"other"))
    assert second.cache.fetch(JOB) == first.make()
    (warning,) = second.warnings
    assert "PUT with 405" in warning
    assert "DOIT_EDGE_REMOTE_CACHE_MODE=read-only" in warning


def test_a_wrong_password_is_named_as_the_cause(machine, nginx):
    assert "401 Unauthorized" in machine(nginx.url("team").replace("open", "shut")).only_warning()


def test_a_token_is_sent_to_the_cache_but_not_where_it_redirects(machine, mock, monkeypatch):
    def answer(handler):
        handler.send_response(404 if handler.path == "/moved" else 307)
        handler.send_header("Location", "/moved")
        handler.end_headers()

    mock.answer = answer
    monkeypatch.setenv("DOIT_EDGE_REMOTE_CACHE_TOKEN", "sesame")
    assert machine(f"http://127.0.0.1:{mock.server_port}").cache.fetch(JOB) is None
    assert [headers["Authorization"] for _, _, headers in mock.seen] == ["Bearer sesame", None]


def test_a_share_that_is_not_mounted_is_not_made(machine, tmp_path):
    assert "there is no folder" in machine(tmp_path / "share/cache").only_warning()
    assert not (tmp_path / "share").exists()


@pytest.mark.slow
def test_a_missing_bucket_and_a_closed_port_are_named(machine, moto, monkeypatch):
    use(monkeypatch, moto)
    assert "no such bucket" in machine("s3://nobodys").only_warning()
    use(monkeypatch, s3_variables(port := free_port()))
    assert f"127.0.0.1:{port}" in machine("s3://team").only_warning()


@pytest.mark.parametrize("lacking", ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_s3_is_never_left_to_find_a_host_or_keys_for_itself(monkeypatch, lacking):
    """No client is made here, so a fault in the guard can reach no host either."""
    use(monkeypatch, s3_variables(free_port()) | {lacking: ""})
    with pytest.raises(Unavailable, match=lacking):
        s3.configuration()


def test_a_public_bucket_is_read_without_keys(machine, mock, monkeypatch):
    mock.answer = lambda handler: handler.send_error(404)
    use(monkeypatch, s3_variables(mock.server_port) | {"AWS_SKIP_SIGNATURE": "true"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert machine("s3://team/x").cache.fetch(JOB) is None
    assert [(path, headers["Authorization"]) for _, path, headers in mock.seen] == [(f"/team/x/ac/{JOB.key}", None)]


@pytest.mark.parametrize(
    "address",
    [
        "ftp://ada:sesame@127.0.0.1/",
        "http://ada:sesame/1@127.0.0.1/",
        "http://ada:12/sesame@127.0.0.1/",
        "http://127.0.0.1/?key=sesame",
        "http:/127.0.0.1",
        "ada:sesame@127.0.0.1/cache",
        "127.0.0.1:8080",
        "s3://ada:sesame@team",
        "s3://",
    ],
)
def test_a_wrong_address_is_refused_and_not_quoted(machine, address):
    with pytest.raises(EdgeError, match=r"^DOIT_EDGE_REMOTE_CACHE: ") as caught:
        machine(address)
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("CACHE_MODE", "readonly", 'did you mean "read-only"'), ("TIMEOUT", "5s", "not a number of seconds")],
)
def test_a_wrong_setting_is_explained(machine, tmp_path, monkeypatch, variable, value, message):
    monkeypatch.setenv(f"DOIT_EDGE_REMOTE_{variable}", value)
    with pytest.raises(EdgeError, match=message):
        machine(tmp_path)
