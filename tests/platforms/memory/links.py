"""Random linker scripts and objects, linked by the real linkers."""

import re
import subprocess
from dataclasses import dataclass

PREFIXES = ["xtensa-lx106-elf", "riscv64-unknown-elf", "arm-none-eabi"]
K = 1024
_UNITS = {"B": 1, "KB": K, "MB": K * K, "GB": K**3}
# An input section's name, and its flags and type.
_KINDS = {
    "code": (".text", '"ax", %progbits'),
    "constants": (".rodata", '"a", %progbits'),
    "data": (".data", '"aw", %progbits'),
    "zeros": (".bss", '"aw", %nobits'),
}


@dataclass
class Verdict:
    used: dict
    overflow: dict
    said: str


def assemble(folder, prefix, name, source):
    (folder / f"{name}.s").write_text(source)
    subprocess.run([f"{prefix}-as", f"{name}.s", "-o", f"{name}.o"], cwd=folder, check=True)


def blob(section, symbol, size, kind="constants", align=1):
    return (
        f'.section {section}, {_KINDS[kind][1]}\n.balign {align}\n.globl "{symbol}"\n'
        f'"{symbol}": .space {size}\n.size "{symbol}", {size}\n'
    )


def link(folder, prefix, *arguments, name="a"):
    """Link by a.ld to NAME.elf and NAME.map, even past an overflow, and return what the linker says of each region."""
    command = [f"{prefix}-ld", "--noinhibit-exec", "--print-memory-usage", "-T", "a.ld", f"-Map={name}.map"]
    done = subprocess.run([*command, "-o", f"{name}.elf", *arguments], cwd=folder, capture_output=True, text=True)
    assert (folder / f"{name}.elf").exists(), done.stderr
    rows = re.findall(r"^ *(\S+): +(\d+) (\w?B) +(\d+) (\w?B)", done.stdout, re.M)
    overflows = re.findall(r"region `(\S+)' overflowed by (\d+) byte", done.stderr)
    used = {region: int(count) * _UNITS[unit] for region, count, unit, _, _ in rows}
    lengths = {region: int(count) * _UNITS[unit] for region, _, _, count, unit in rows}
    # At times the linker says only that a section will not fit, and leaves the amount to its table.
    full = re.findall(r"will not fit in region `(\S+)'", done.stderr)
    overflow = {region: used[region] - lengths[region] for region in full}
    return Verdict(used, overflow | {region: int(size) for region, size in overflows}, done.stderr)


def _spelt(dice, value, symbols):
    """One of the many ways to write a number in a script."""
    name = f"value_{len(symbols)}"
    forms = [hex(value), str(value), f"0{value:o}", f"({value + 7} - 7)", f"{value * 4} >> 2", f"MAX({value}, 0)"]
    forms += [f"{value // K}K", f"{value // K} * 1k", f"1M + {value} - 0x400K"] if value % K == 0 else []
    text = dice.choice(forms)
    if dice.random() < 0.4:
        symbols.append(dice.choice([f"{name} = {text};", f"{name} = DEFINED({name}) ? {name} : {text};"]))
        return name
    return text


def random_link(folder, prefix, dice):
    """Some regions stay empty, some overflow, and some lie end to end. Return the linker's verdict."""
    symbols, memory, aliases, names = [], [], [], []
    end = dice.choice([0, 0x8000, 0x08000000])
    for index in range(dice.randint(2, 5)):
        length = dice.choice([2, 4, 8, 16, 32]) * K
        touches = index and dice.random() < 0.3
        origin = end if touches or not index else end + dice.choice([0x100000, 0x10000000])
        start = f"ORIGIN(r{index - 1}) + LENGTH(r{index - 1})" if touches else _spelt(dice, origin, symbols)
        words = dice.choice([("ORIGIN", "LENGTH"), ("org", "len"), ("o", "l")])
        memory.append(f"r{index} (rwx) : {words[0]} = {start}, {words[1]} = {_spelt(dice, length, symbols)} /* }} */")
        names.append(f"r{index}")
        if dice.random() < 0.3:
            aliases.append(f'REGION_ALIAS("also{index}", r{index});')
            names[-1] = f"also{index}"
        end = origin + length

    sources, statements = ["", ""], []
    for index in range(dice.randint(1, 9)):
        kind = dice.choice([*_KINDS, "no load", "reserve", "empty"])
        home = dice.choice(names)
        name = dice.choice([f".s{index}", f"an_output_section_with_a_long_name_{index}"])
        body = ""
        for part in range(dice.randint(1, 3) if kind not in ("reserve", "empty") else 0):
            like = "zeros" if kind == "no load" else kind
            section = f"{_KINDS[like][0]}.p{index}_{part}"
            size, align = dice.randint(1, dice.choice([40, 3 * K])), dice.choice([1, 4, 16, 256])
            sources[part % 2] += blob(section, f"p{index}_{part}", size, like, align)
            body += f" *({section})"
        body += {"reserve": f" . += {dice.randint(1, 2 * K)};", "empty": " *(.nothing)"}.get(kind, "")
        body += dice.choice(["", "", " . = ALIGN(8);", f" end_{index} = .;"])
        head = "(NOLOAD)" * (kind == "no load") + " :" + dice.choice(["", "", " ALIGN(64)"])
        loads = kind in ("data", "code") and home != names[0] and dice.random() < 0.6
        statements.append(f"{name} {head} {{{body} }} > {home}" + f" AT> {names[0]}" * loads)
    sources[0] += '.section .debug_info, "", %progbits\n.space 5000\n.section .comment, "", %progbits\n.space 77\n'
    statements += [".debug_info 0 : { *(.debug_info) }", "/DISCARD/ : { *(.text .data .bss) }"]
    lines = [*symbols, "MEMORY {", *memory, "}", *aliases, "SECTIONS {", *statements, "}"]
    (folder / "a.ld").write_text("\n".join(lines) + "\n")
    for index, source in enumerate(sources):
        assemble(folder, prefix, f"o{index}", source)
    return link(folder, prefix, "o0.o", "o1.o")
