"""Charges each section to its regions, as GNU ld does (binutils, ld/ldlang.c, lang_size_sections_1).

The linker keeps a cursor in each region, and `used` is how far that has come. After an overflow a section can begin
beyond its region, even within the next. So where no script names the region, it is the one whose cursor leads there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from build_rules.platforms.memory.layout import Bounds, Output
from build_rules.platforms.memory.script import Destination

_USUAL_ALIGNMENT = 0x1000  # The most that is assumed, where a map does not say and another region has the address.
_SMALL_ALIGNMENT, _LARGEST_ALIGNMENT = 0x100, 0x10000


@dataclass
class Account:
    bounds: Bounds
    used: int = 0
    charges: list[tuple[Output, int]] = field(default_factory=list)  # Each section, and its address here.
    turn: int = -1  # When it was last charged.

    @property
    def cursor(self) -> int:
        return self.bounds.origin + self.used

    def has(self, address: int) -> bool:
        return self.bounds.origin <= address < self.bounds.end


@dataclass
class Ledger:
    accounts: list[Account]
    outside: list[Output] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def charge(sections: Sequence[Output], regions: Sequence[Bounds], destinations: Mapping[str, Destination]) -> Ledger:
    ledger = Ledger([Account(bounds) for bounds in regions])
    named = {account.bounds.name: account for account in ledger.accounts}

    def account_for(address: int, region: str | None, alignment: int) -> Account | None:
        if region in named and address >= named[region].bounds.origin:
            return named[region]
        return None if region is None else _by_address(ledger.accounts, address, alignment)

    for turn, section in enumerate(sections):
        told = destinations.get(section.name)
        home = account_for(section.address, told.region if told else "", section.alignment)
        if home and not told and (before := _might_spill_into(home, section, ledger.accounts)):
            ledger.warnings.append(
                f"{section.name} is counted in {home.bounds.name}, but may have overflowed into it from "
                f"{before.bounds.name}. The script, with --ld, would tell"
            )
        if home:
            _enter(home, section, section.address, turn)
        elif section.size:
            ledger.outside.append(section)
        moved = section.load_address != section.address or (told and told.load_region)
        if not moved or not (section.stored or (told and told.aligned_with_input)):
            continue
        store = account_for(section.load_address, told.load_region if told else "", section.alignment)
        if store and store is not home:
            _enter(store, section, section.load_address, turn)
            if section.guessed:
                ledger.warnings.append(_doubt(section, store, "is"))
        elif not store and section.size and (place := _by_address(ledger.accounts, section.load_address, 0)):
            beyond = section.load_address + section.size - place.bounds.end
            ledger.warnings.append(
                f"{section.name} is stored in {place.bounds.name} by AT(address), so the linker does not count its "
                f"{section.size:,} bytes there" + f"; they end {beyond:,} bytes beyond the region" * (beyond > 0)
            )
    for section in sections:
        if section.guessed and not section.stored and (store := _by_address(ledger.accounts, section.load_address, 0)):
            ledger.warnings.append(_doubt(section, store, "is not"))
    return ledger


def _might_spill_into(home: Account, section: Output, accounts: Sequence[Account]) -> Account | None:
    """A nearly full region that ends just where the section begins. Only a map outlives an overflow, so only there."""
    if section.alignment or not section.size or section.address != home.bounds.origin:
        return None
    adjoining = (each for each in accounts if each.used and each.bounds.end == section.address)
    return next((each for each in adjoining if 0 < section.address - each.cursor < _SMALL_ALIGNMENT), None)


def _doubt(section: Output, store: Account, verb: str) -> str:
    return (
        f"a map does not say whether {section.name} is NOLOAD; it {verb} counted in {store.bounds.name} "
        f"({section.size:,} bytes). The ELF file or --ld would tell"
    )


def _enter(account: Account, section: Output, address: int, turn: int) -> None:
    account.used = max(account.used, address + section.size - account.bounds.origin)
    account.turn = turn
    if section.size:
        account.charges.append((section, address))


def _by_address(accounts: Sequence[Account], address: int, alignment: int) -> Account | None:
    around = [account for account in accounts if account.has(address)]
    # Whatever aligned the section, the gap before it is less than the lowest bit of its address.
    widest_gap = min(address & -address or 1, max(alignment or _USUAL_ALIGNMENT, 16) if around else _LARGEST_ALIGNMENT)
    leading = [
        account
        for account in accounts
        if account.cursor <= address and (account.has(address) or address - account.cursor < widest_gap)
    ]
    if leading:
        return min(leading, key=lambda account: (address - account.cursor, not account.has(address), -account.turn))
    return min(around, key=lambda account: account.bounds.length, default=None)
