"""`doit-edge cache`."""

import os
import threading

import pytest

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.cli import cache
from build_rules.engine import upkeep
from build_rules.engine.files import File
from build_rules.engine.job import Entry, Job
from build_rules.engine.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("DOIT_EDGE_CACHE", str(tmp_path / "store"))
    return Store(tmp_path / "store")


def keep(store, name, age, content=None):
    """Store a result of 100K that was last used `age` days ago."""
    job = Job(name, "", "", {}, {}, [], {}, {"result": "out"}, {})
    digest = store.receive([(content or name).encode().ljust(100 << 10)])
    store.record(job, Entry({"out": {"": File(digest)}}, Result()))
    for path in (store.path("ac", job.key), store.path("cas", digest)):
        os.utime(path, (0, path.stat().st_mtime - age * 86400))
    return job


def is_whole(store, job):
    return bool(entry := store.lookup(job)) and all(map(store.has, entry.digests))


def test_size_counts_results_and_files(store, capsys):
    cache.size()
    assert capsys.readouterr().out == f"{store.folder}: 0 bytes in 0 results and 0 files\n"
    keep(store, "a", 1)
    keep(store, "b", 1, "a")
    cache.size()
    assert capsys.readouterr().out == f"{store.folder}: 100.5K in 2 results and 1 file\n"


def test_collection_takes_what_was_used_longest_ago(store):
    revived, old, young = keep(store, "revived", 9), keep(store, "old", 5), keep(store, "young", 1)
    store.lookup(revived)
    cache.collect("250 KiB")
    assert [is_whole(store, job) for job in (revived, old, young)] == [True, False, True]
    assert store.lookup(old) is None
    assert sum(file.stat().st_size for file in store.folder.rglob("*") if file.is_file()) <= 250 << 10


def test_collection_spares_what_a_running_build_has_used_and_clears_what_a_dead_one_left(store, capsys):
    used, unused = keep(store, "used", 9), keep(store, "unused", 1)
    with store.lease() as scratch:
        with store.lease() as other:
            pass
        (other / "left").mkdir(parents=True)
        store.lookup(used)
        cache.collect("0")
        assert (scratch.exists(), other.exists()) == (True, False)
    assert (is_whole(store, used), is_whole(store, unused)) == (True, False)
    assert "since a running build has used it" in capsys.readouterr().out


def test_collection_removes_only_the_stores_own_files(store):
    keep(store, "a", 1)
    foreign = [store.folder / name for name in ("thesis.tex", "cas/ab/notes", "incoming/post", "scratch/mine/x")]
    for path in foreign:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))
    cache.collect("0")
    assert {path for path in store.folder.rglob("*") if path.is_file()} == set(foreign)


@pytest.mark.slow
def test_builds_succeed_while_the_store_is_emptied_again_and_again(toy):
    done, removed = threading.Event(), []

    def empty():
        while not done.wait(0.005):
            removed.extend(upkeep.collect(Store(toy.cache), 0))

    collector = threading.Thread(target=empty)
    collector.start()
    try:
        for text in ("one", "two", "one"):
            toy.write("in.txt", text)
            toy.doit("reverse")
            assert (toy / "build/back.txt").read_text() == text.upper()[::-1]
    finally:
        done.set()
        collector.join()
    assert removed
    assert toy.runs() == ["shout", "reverse"] * 3


def test_verify_names_and_removes_damage(store, capsys):
    good, bad_file, bad_entry = (keep(store, name, 1) for name in "abc")
    (digest,) = store.lookup(bad_file).digests
    store.path("cas", digest).write_bytes(b"rot")
    entry = store.path("ac", bad_entry.key)
    entry.write_bytes(entry.read_bytes().replace(b"false", b"true"))
    with pytest.raises(EdgeError, match="removed 2 damaged items of 6") as caught:
        cache.verify()
    assert caught.value.details == (f"cas/{digest[:2]}/{digest}", f"ac/{bad_entry.key[:2]}/{bad_entry.key}")
    cache.verify()
    assert "3 items checked, none damaged" in capsys.readouterr().out
    assert is_whole(store, good)


@pytest.mark.parametrize("text", ["-1", "lots", "5 GG", ""])
def test_a_wrong_size_removes_nothing(store, text):
    job = keep(store, "a", 1)
    with pytest.raises(EdgeError, match="is not a size"):
        cache.collect(text)
    assert is_whole(store, job)
