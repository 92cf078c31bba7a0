"""The dependencies between tasks, which follow from the paths that they read and write."""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from build_rules.base.errors import EdgeError, unknown
from build_rules.engine.step import Command, Group, Node, Step, input_paths, is_outside, optional_path, output_paths


class Makers:
    """An index from a path to the tasks that write it."""

    def __init__(self) -> None:
        self._exactly: dict[str, str] = {}
        self._within: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, path: str, task: str) -> None:
        self._exactly[path] = task
        for folder in _folders_above(path):
            self._within[folder].append(task)

    def of(self, path: str) -> list[str]:
        """Return the tasks that write this path, a folder that holds it, or something inside it."""
        if not self._exactly:
            return []
        around = [self._exactly[each] for each in (path, *_folders_above(path)) if each in self._exactly]
        return around + self._within.get(path, [])


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "."


class Graph:
    """The nodes and their dependencies. A group, such as `build` for `build:T`, is added for each prefix of a name."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        self.steps: dict[str, Step] = {}
        self.makers = Makers()
        for node in nodes:
            self._add(node)
        for node in self.nodes.values():
            for path in node.withholds if isinstance(node, Group) else ():
                self.makers.add(path, node.name)
        self._add_families()
        self.needs = {name: self._needs_of(node) for name, node in self.nodes.items()}
        self.wants = {name: node.wants for name, node in self.nodes.items() if not isinstance(node, Group)}
        # The needs that each step can do without: the makers of its optional input.
        self.optional = {name: self.makers.of(optional_path(it)) for name, it in self.steps.items() if it.optional}
        self.drop_circular_options(lambda name: self.needs[name])
        try:
            graphlib.TopologicalSorter({name: self._before(name) for name in self.needs}).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])
            fix = "let no task read a file or folder that holds its own results"
            raise EdgeError(f"these tasks wait for each other: {cycle}", fix=fix) from None

    def drop_circular_options(self, needs: Callable[[str], Iterable[str]]) -> None:
        """Take its optional input from each step whose own outputs that input is made from."""
        for name, makers in list(self.optional.items()):
            if name in reachable(makers, needs):
                step = self.steps[name]
                inputs = {role: value for role, value in step.inputs.items() if role != step.optional}
                self.steps[name], self.needs[name] = replace(step, inputs=inputs, optional=""), self.firm_needs(name)
                del self.optional[name]

    def firm_needs(self, name: str) -> list[str]:
        """Return the tasks that a task cannot do without."""
        return [need for need in self.needs[name] if need not in self.optional.get(name, ())]

    def _before(self, name: str) -> list[str]:
        return [*self.needs[name], *self.wants.get(name, ())]

    def upstream(self, name: str, through: Callable[[str], bool] = lambda name: True) -> list[str]:
        """Return the steps that a task needs, directly or not. Search only the tasks that `through` accepts."""
        return self._reach(name, lambda each: filter(through, self.needs[each]))

    def firmly_upstream(self, name: str) -> list[str]:
        """Return the steps that a task cannot do without, directly or not."""
        return self._reach(name, self.firm_needs)

    def downstream(self, name: str, *, wanting: bool = False) -> list[str]:
        """Return the steps that cannot do without a task, directly or not. With `wanting`, add those that want it."""
        users = defaultdict(list)
        for user in self.needs:
            for need in (*self.firm_needs(user), *(self.wants.get(user, ()) if wanting else ())):
                users[need].append(user)
        return self._reach(name, lambda each: users[each])

    def _reach(self, start: str, neighbours: Callable[[str], Iterable[str]]) -> list[str]:
        return [name for name in reachable([start], neighbours)[1:] if name in self.steps]

    def _add(self, node: Node) -> None:
        if node.name in self.nodes:
            raise EdgeError(f"two tasks are called {node.name}", fix="give your Step another name")
        self.nodes[node.name] = node
        step = node.without_flags if isinstance(node, Command) else node
        if not isinstance(step, Step):
            return
        self.steps[node.name] = step
        for part in ("inputs", "outputs", "options"):
            if not isinstance(getattr(step, part), Mapping):
                fix = "give each a name, by which the action gets it"
                raise EdgeError(f"{part} must be a dict", where=step.name, fix=fix)
        roles = [*step.inputs, *step.outputs, *step.options]
        if twice := [role for role in roles if roles.count(role) > 1]:
            raise EdgeError(f'"{twice[0]}" names two arguments of the action', where=step.name, fix="rename one")
        for path in output_paths(step):
            if is_outside(path) or path == ".":
                raise EdgeError(f"the output {path} is not inside the project", where=step.name)
            if others := self.makers.of(path):
                raise EdgeError(f"the output {path} overlaps an output of {others[0]}", where=step.name)
            self.makers.add(path, step.name)

    def _add_families(self) -> None:
        families = defaultdict(list)
        for name in self.nodes:
            if ":" in name:
                families[name.partition(":")[0]].append(name)
        for family, members in families.items():
            if family not in self.nodes:
                self.nodes[family] = Group(family, members, doc=self.nodes[members[0]].doc)

    def _needs_of(self, node: Node) -> list[str]:
        needs = list(node.members if isinstance(node, Group) else node.needs if isinstance(node, Command) else ())
        for need in [*needs, *(() if isinstance(node, Group) else node.wants)]:
            if need not in self.nodes:
                raise EdgeError(unknown("task", need, self.nodes), where=node.name)
        if step := self.steps.get(node.name):
            try:
                needs += [maker for path in input_paths(step) for maker in self.makers.of(path)]
            except TypeError:
                raise EdgeError("an input must be a path, or a list or dict of paths", where=step.name) from None
        return list(dict.fromkeys(needs))


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> list[str]:
    """Return `starts` and every task that they lead to, the nearest first."""
    queue = list(starts)
    seen = set(queue)
    for name in queue:
        queue += (found := [each for each in dict.fromkeys(neighbours(name)) if each not in seen])
        seen.update(found)
    return queue


def needs_first(starts: Sequence[str], needs: Callable[[str], Sequence[str]]) -> Iterator[str]:
    """Yield `starts` and all that they need, in the order of a serial run: each task once, after its needs."""
    seen = set()
    stack = [(name, False) for name in reversed(starts)]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            yield name
        elif name not in seen:
            seen.add(name)
            stack += [(name, True), *((need, False) for need in reversed(needs(name)))]


def is_internal(name: str) -> bool:
    """Whether doit hides this task from `doit list`."""
    return name.startswith("_")
