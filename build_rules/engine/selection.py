"""Reads the task names and task flags of a command line."""

import fnmatch
import getopt
from collections.abc import Iterable, Mapping
from typing import Any

from doit import doit_cmd
from doit.cmdparse import CmdOption, TaskParse
from doit.task import Task

from build_rules.base.errors import EdgeError, unknown
from build_rules.engine.doit_tasks import EdgeTask
from build_rules.engine.graph import Makers, is_internal
from build_rules.engine.step import Flag, normalise


def expand(word: str, tasks: Mapping[str, Task]) -> list[str]:
    """Return the tasks that a name or wildcard matches. No match is an error, which doit itself would ignore."""
    if word in tasks:
        return [word]
    if "*" in word:
        if matches := fnmatch.filter(tasks, word):
            return matches
        raise EdgeError(f"no task matches {word}", fix="see `doit list --all`")
    names = [name for name in tasks if not is_internal(name)]
    kind, _, subject = word.partition(":")
    complaint = unknown("task", word, names)
    if kinds := sorted(name.partition(":")[0] for name in names if subject and name.partition(":")[2] == subject):
        what = f'{subject} has no task "{kind}"' if kind in tasks else complaint
        raise EdgeError(what, details=[f"{subject} has {', '.join(kinds)}"])
    raise EdgeError(complaint, fix="" if complaint.endswith("?") else "see `doit list --all`")


def restore_flag_values(typed: list[str], words: list[str], tasks: Mapping[str, Task]) -> list[str]:
    """Put back the values of flags, as in `--input lr=0.1/x.npy`, that doit has taken for NAME=VALUE variables.

    `typed` is the command line, and `words` are the task names and flags that doit has left of its end.
    """
    kept = [at for at, word in enumerate(typed) if word.startswith("-") or "=" not in word]
    if len(kept) == len(typed):
        return words
    start, restored = kept[-len(words)], []
    params = any_params = [param for task in tasks.values() for param in task.params]
    is_value = False
    doit_cmd.reset_vars()
    for at, word in enumerate(typed):
        if at not in kept and not is_value:
            doit_cmd.set_var(*word.split("=", 1))
        elif at >= start:
            restored.append(word)
            if word in tasks and not is_value:
                params = [*tasks[word].params, *(tasks[word].creator_params or ()), *any_params]
            is_value = not is_value and _takes_value(word, params)
    return restored


def _takes_value(word: str, params: list[dict[str, Any]]) -> bool:
    """Judge by the first of doit's `params` that the word names. A long name may be cut short, as getopt allows."""
    named = [param for param in params if word in (f"--{param.get('long')}", f"-{param.get('short')}")]
    named += [param for param in params if word[2:] and f"--{param.get('long')}".startswith(word)]
    return bool(named) and named[0].get("type") is not bool


def select(words: list[str], tasks: Mapping[str, Task], makers: Makers) -> tuple[list[str], list[str]]:
    """Give the engine's tasks their flags. Return the words that are left for doit, and the chosen tasks' names."""
    ours = [task for task in tasks.values() if isinstance(task, EdgeTask)]
    shareable = {flag.name: flag for task in ours for flag in task.flags if flag.shared}
    shared: dict[str, set[str | bool]] = {}
    for_doit: list[str] = []
    chosen: list[str] = []
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word not in tasks and "*" not in word:
            if owners := makers.of(normalise(word)) if "/" in word or "." in word else []:
                rest[:0] = dict.fromkeys(owners)
                continue
            if any(task.loader or word in task.targets for task in tasks.values()):
                return [*for_doit, word, *rest], chosen  # Only doit can resolve a user's target or delayed task.
        names = expand(word, tasks)
        if word in tasks and not isinstance(tasks[word], EdgeTask):
            after = _after_own_arguments(tasks[word], rest)
            for_doit += [word, *rest[: len(rest) - len(after)]]
            rest = after
        else:
            matched = [task for name in names if isinstance(task := tasks[name], EdgeTask)]
            if refusals := [task.refusal for task in matched if task.refusal]:
                raise EdgeError(refusals[0], where=word)
            flags = shareable | {flag.name: flag for task in matched for flag in task.flags}
            values, rest = _read_flags(word, rest, flags.values())
            for name, value in values.items():
                if name in shareable:
                    shared.setdefault(name, set()).add(value)
                for task in matched:
                    if any(flag.name == name for flag in task.flags):
                        task.given[name] = value
            for_doit += [name for name in names if name not in chosen]
        chosen += names

    for name, given in shared.items():
        takers = [task for task in ours if any(flag.name == name for flag in task.flags)]
        if len(given) == 1:
            for task in takers:
                task.given.setdefault(name, *given)
        elif left_out := [task.name for task in takers if task.name in chosen and name not in task.given]:
            raise EdgeError(f"--{name} is given several values", fix=f"give {left_out[0]} its own --{name} too")
    return for_doit, chosen


def _after_own_arguments(task: Task, rest: list[str]) -> list[str]:
    if task.pos_arg is not None:
        return []
    parser = TaskParse([CmdOption(option) for option in [*task.params, *(task.creator_params or ())]])
    return list(parser.parse(rest)[1])


def _read_flags(word: str, rest: list[str], flags: Iterable[Flag]) -> tuple[dict[str, str | bool], list[str]]:
    switch = {flag.name: flag.kind == "switch" for flag in flags}
    try:
        found, rest = getopt.getopt(rest, "", [name if is_switch else f"{name}=" for name, is_switch in switch.items()])
    except getopt.GetoptError as error:
        if error.opt in switch:
            raise EdgeError(error.msg, where=word) from None
        complaint = unknown("option", rest[0] if len(error.opt) == 1 else f"--{error.opt}", [f"--{n}" for n in switch])
        raise EdgeError(complaint, where=word, fix="doit's own options, such as -n, go before the tasks") from None
    if empty := [option for option, value in found if not value and not switch[option[2:]]]:
        raise EdgeError(f"option {empty[0]} is empty", where=word)
    return {option[2:]: switch[option[2:]] or value for option, value in found}, rest
