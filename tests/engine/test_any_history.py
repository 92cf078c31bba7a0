"""Whatever has happened to a project, its next build gives what a clean build gives."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from build_rules.engine import upkeep
from build_rules.engine.store import Store
from tests.engine.conftest import Forked

pytestmark = pytest.mark.slow

DODO = """
from build_rules import Step, project_tasks

task_edge, DOIT_CONFIG = project_tasks(steps=[
    Step("split", "actions:split", {"source": "in.txt"}, {"words": "words/"}),
    Step("join", "actions:join", {"words": "words", "extra": "extra"}, {"joined": "build/joined"}, {"glue": "GLUE"}),
    Step("judge", "actions:judge", {"joined": "build/joined"}, {"size": "build/size", "copy": "build/copy/"}),
])
"""
ACTIONS = """
def split(source, words):
    for word in source.read_text().split():
        (words / word).write_text(word.CASE())

def join(words, extra, joined, glue):
    joined.write_text(glue.join(file.read_text() for folder in (words, extra) for file in sorted(folder.iterdir())))

def judge(joined, size, copy):
    size.write_text(str(len(joined.read_text())))
    (copy / "text").write_text(joined.read_text())
"""
FIRST = {"text": "a b", "glue": "+", "case": "upper", "extra": {}}
FAULTS = ("kill", "ctrl-c", "full", "read-only")
# Each kind of fault strikes at every fourth write, and the four cover all. EVERY_FAULT=1 tries each at each.
STRIDE = 1 if os.environ.get("EVERY_FAULT") else len(FAULTS)


def doit(project, *words, **fault):
    return project.fork(*words, workers=False, **fault)


class Words(Forked):
    def save(self, sources):
        self.sources = sources
        self.files = {"dodo.py": DODO.replace("GLUE", sources["glue"]), "in.txt": sources["text"], "notes.txt": "mine"}
        self.files["actions.py"] = ACTIONS.replace("CASE", sources["case"])
        self.files |= {f"extra/{name}": text for name, text in sources["extra"].items()}
        (self / "extra").mkdir(exist_ok=True)
        for file in (self / "extra").iterdir():
            if file.name not in sources["extra"]:
                file.unlink()
        for name, text in self.files.items():
            if not (self / name).exists() or (self / name).read_text() != text:
                (self / name).write_text(text)
        return self

    def clean_build(self):
        """The oracle: the outputs, worked out with no engine."""
        words = {word: getattr(word, self.sources["case"])() for word in sorted(self.sources["text"].split())}
        joined = self.sources["glue"].join([*words.values(), *dict(sorted(self.sources["extra"].items())).values()])
        built = {"build/joined": joined, "build/size": str(len(joined)), "build/copy/text": joined}
        return built | {f"words/{word}": text for word, text in words.items()}

    def outputs(self):
        files = [*self.folder.glob("words/*"), *self.folder.glob("build/copy/*"), *self.folder.glob("build/[js]*")]
        return {file.relative_to(self.folder).as_posix(): file.read_text() for file in files}

    def check_sources(self):
        assert {name: (self / name).read_text() for name in self.files} == self.files

    def check_build(self, reply):
        assert reply["code"] == 0, reply["output"]
        assert self.outputs() == self.clean_build()
        self.check_sources()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_write_ends_in_a_message_and_the_next_build_recovers(tmp_path, fault, record_property):
    start = Words(tmp_path / "start").save(FIRST)
    start.check_build(doit(start, "judge"))
    old = start.outputs()
    points = itertools.count(1 + FAULTS.index(fault) % STRIDE, STRIDE)
    for struck, at in enumerate(points):  # noqa: B007
        project = Words(tmp_path / str(at))
        shutil.copytree(start.folder, project.folder, dirs_exist_ok=True)
        reply = doit(project.save(FIRST | {"text": "b c"}), "split", fault=fault, at=at)
        if not reply["struck"]:
            break
        project.check_sources()
        words = {name for name in project.outputs() if name.startswith("words/")}
        assert words in ({name for name in old if name.startswith("words/")}, {"words/b", "words/c"}, set())
        if reply["code"] and fault != "kill":
            assert ("nterrupt" if fault == "ctrl-c" else "fix: ") in reply["output"], reply["output"]
        project.check_build(doit(project.save(FIRST | {"text": "d"}), "judge"))
    record_property("faults", struck)
    assert at > 30


def test_after_any_edits_reverts_deletions_and_interruptions_the_outputs_are_a_clean_builds(tmp_path, record_property):
    faults = []
    texts = st.lists(st.sampled_from(["a", "b", "C"]), max_size=3, unique=True).map(" ".join)
    edits = st.one_of(
        st.tuples(st.just("text"), texts),
        st.tuples(st.just("glue"), st.sampled_from("+-")),
        st.tuples(st.just("case"), st.sampled_from(["upper", "lower"])),
        st.tuples(st.just("extra"), st.dictionaries(st.sampled_from("xy"), st.sampled_from("12"))),
    )

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.project = Words(Path(tempfile.mkdtemp(dir=tmp_path), "project")).save(FIRST)
            self.past = [FIRST]
            self.build()

        def pick(self, index, folder, pattern):
            files = sorted(file for file in folder.glob(pattern) if file.is_file())
            return [files[index % len(files)]] if files else []

        @rule(edit=edits)
        def edit(self, edit):
            self.past.append(self.project.save(self.past[-1] | dict([edit])).sources)

        @precondition(lambda self: len(self.past) > 1)
        @rule(index=st.integers(0, 9))
        def revert(self, index):
            self.past.append(self.project.save(self.past[index % len(self.past)]).sources)

        @rule(index=st.integers(0, 9), delete=st.booleans())
        def spoil_an_output(self, index, delete):
            for name in sorted(self.project.outputs())[index:][:1]:
                (self.project / name).unlink() if delete else (self.project / name).write_text("?")

        @rule(part=st.sampled_from(["ac", "cas", "."]))
        def delete_from_the_store(self, part):
            shutil.rmtree(self.project.cache / part, ignore_errors=True)

        @rule(index=st.integers(0, 99), offset=st.integers(0, 9999))
        def flip_a_bit_in_the_store(self, index, offset):
            for file in self.pick(index, self.project.cache, "*/??/*"):
                self.flip(file, offset)

        @rule(offset=st.integers(0, 9999), delete=st.booleans())
        def lose_the_state(self, offset, delete):
            # With no state, files in words/ that no step would write again count as the user's, by design.
            shutil.rmtree(self.project / "words", ignore_errors=True)
            if delete:
                shutil.rmtree(self.project / "build", ignore_errors=True)
            for file in self.pick(0, self.project.folder, "build/.edge/state.json"):
                self.flip(file, offset)

        def flip(self, file, offset):
            data = bytearray(file.read_bytes() or b"0")
            data[offset % len(data)] ^= 1
            file.write_bytes(data)
            faults.append("flip")

        @rule(limit=st.integers(0, 3000))
        def collect_garbage(self, limit):
            upkeep.collect(Store(self.project.cache), limit)

        @rule(edit=edits, fault=st.sampled_from(FAULTS), at=st.sampled_from(range(1, 130)))
        def interrupt(self, edit, fault, at):
            self.edit(edit)
            if doit(self.project, "judge", fault=fault, at=at)["struck"]:
                faults.append(fault)

        @rule(words=st.sampled_from([("split",), ("-a", "join"), ("forget", "join"), ("clean", "judge")]))
        def do_a_part(self, words):
            reply = doit(self.project, *words)
            assert reply["code"] == 0, reply["output"]

        @rule()
        def build(self):
            self.project.check_build(doit(self.project, "judge"))

        @invariant()
        def sources_are_untouched(self):
            self.project.check_sources()

        def teardown(self):
            self.build()
            doit(self.project, "judge")
            assert self.project.tasks_that("current") == {"split", "join", "judge"}

    limits = {"max_examples": 12, "stateful_step_count": 16, "deadline": None, "suppress_health_check": HealthCheck}
    run_state_machine_as_test(History, settings=settings(derandomize=True, database=None, **limits))
    record_property("faults", len(faults))
    assert set(faults) > {"flip"}
