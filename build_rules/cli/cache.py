"""`doit-edge cache`: measures, verifies and trims the local store."""

import argparse

from build_rules.base.errors import EdgeError
from build_rules.engine import upkeep
from build_rules.engine.store import Store, cache_folder
from build_rules.project.sizes import UNITS, size_in

_SHOWN = 10


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.set_defaults(run=size)
    actions = command.add_subparsers(metavar="ACTION")
    actions.add_parser("size", help="show where the store is, and how large (the default)").set_defaults(run=size)
    actions.add_parser("verify", help="check every hash, and remove what is damaged").set_defaults(run=verify)
    action = actions.add_parser("gc", help="remove what was used longest ago")
    action.add_argument("--max-size", default="5G", metavar="SIZE", help="size to leave, such as 500M (default: 5G)")
    action.set_defaults(run=collect)


def size() -> None:
    store = Store(cache_folder())
    print(f"{store.folder}: {_describe(upkeep.items(store))}")


def verify() -> None:
    store = Store(cache_folder())
    found = upkeep.verify(store)
    if found.incomplete:
        print(f"removed {_count(len(found.incomplete), 'result')} whose files are missing or damaged")
    if found.damaged:
        raise EdgeError(
            f"removed {_count(len(found.damaged), 'damaged item')} of {found.checked:,}",
            where=str(store.folder),
            details=[item.path.relative_to(store.folder).as_posix() for item in found.damaged[:_SHOWN]],
            fix="the next build makes them again; if this recurs, check the disk",
        )
    print(f"{store.folder}: {_count(found.checked, 'item')} checked, none damaged")


def collect(max_size: str) -> None:
    limit, store = size_in("--max-size", max_size, round_down=True), Store(cache_folder())
    print(f"removed {_describe(upkeep.collect(store, limit))}")
    left = upkeep.items(store)
    print(f"{store.folder}: {_describe(left)}")
    if sum(item.size for item in left) > limit:
        print(f"that is over {max_size}, since a running build has used it")


def _describe(items: list[upkeep.Item]) -> str:
    total, results = sum(item.size for item in items), sum(item.is_entry for item in items)
    unit = max((unit for unit in UNITS if UNITS[unit] <= total), key=UNITS.__getitem__, default="")
    amount = f"{total / UNITS[unit]:.1f}{unit.upper()}" if unit else _count(total, "byte")
    return f"{amount} in {_count(results, 'result')} and {_count(len(items) - results, 'file')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
