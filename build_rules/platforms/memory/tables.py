"""Shows the results as tables."""

from collections.abc import Iterator, Sequence

from build_rules.base.text import printable
from build_rules.platforms.memory.analysis import Analysis, Level, breakdown
from build_rules.platforms.memory.comparison import OUTSIDE
from build_rules.platforms.memory.partitions import PartitionTable
from build_rules.platforms.memory.report import Findings, ImageSize
from build_rules.platforms.memory.table_format import Column, Table, as_markdown, as_text, code

_BAR_WIDTH = 20


def text_of(findings: Findings, levels: Sequence[Level] = (), top: int = 0, *, total: bool = True) -> str:
    """Return the tables as plain text. `top` is the number of rows for each region at each level; 0 means all."""
    blocks = [as_text(columns) for columns in _overview(findings, total)]
    blocks += [as_text(columns) for level in levels for columns in _detail(findings, level, top)]
    return "\n".join(blocks)


def markdown_of(findings: Findings, levels: Sequence[Level], top: int) -> str:
    blocks = [f"**Memory check {'failed' if findings.faults else 'passed'}**\n"]
    notes = [code(" ".join(str(fault).replace("\n", ";").split())) for fault in findings.faults]
    if notes := notes + [f"Warning: {code(warning)}" for warning in findings.warnings]:
        blocks.append("".join(f"- {note}\n" for note in notes))
    blocks += map(as_markdown, _overview(findings, total=True))
    for level in levels:
        for columns in _detail(findings, level, top):
            blocks.append(f"<details><summary>By {level}</summary>\n\n{as_markdown(columns)}\n</details>\n")
    return "\n".join(blocks)


def _overview(findings: Findings, total: bool) -> Iterator[Table]:
    if findings.analysis and findings.analysis.regions:
        yield _regions(findings, findings.analysis, total)
    if findings.table:
        yield _partitions(findings.table, findings.image)


def _regions(findings: Findings, analysis: Analysis, total: bool) -> Table:
    changes = {each.name: each.used for each in findings.comparison.regions} if findings.comparison else {}
    rows = [(region.name, region.used, region.length) for region in analysis.regions]
    notes = dict(findings.holds)
    if total:
        for group in analysis.shared:
            notes |= {name: _sharing(name, group.regions) for name in group.regions}
        rows.append(("(total)", analysis.total.used, analysis.total.length))
        notes["(total)"] = "what is shared counts once" if analysis.shared else ""
        changes["(total)"] = findings.comparison.total if findings.comparison else 0
    names, budget = [name for name, _, _ in rows], findings.budget
    columns = [Column("region", "name", names), Column("used", "number", [f"{used:,}" for _, used, _ in rows])]
    if findings.comparison:
        columns.append(Column("change", "number", [_signed(changes[name]) for name in names]))
    columns.append(Column("size", "number", [f"{length:,}" for _, _, length in rows]))
    if budget:
        columns.append(Column("budget", "number", [f"{budget[name]:,}" if name in budget else "" for name in names]))
    columns += _gauges([(used, length) for _, used, length in rows])
    if any(notes.values()):
        columns.append(Column("holds" if findings.holds else "", "name", [notes.get(name, "") for name in names]))
    return columns


def _sharing(name: str, group: Sequence[str]) -> str:
    return "shared with " + ", ".join(other for other in group if other != name)


def _partitions(table: PartitionTable, image: ImageSize | None) -> Table:
    rows = table.partitions
    columns = [
        Column("partition", "name", [each.name for each in rows]),
        Column("type", "name", [each.type for each in rows]),
        Column("subtype", "name", [" ".join([each.subtype, *each.flags]) for each in rows]),
        Column("offset", "number", [f"{each.offset:#x}" for each in rows]),
        Column("size", "number", [f"{each.size:,}" for each in rows]),
    ]
    if image:
        size = f"{'' if image.exact else 'about '}{image.size:,}"
        columns.append(Column("image", "number", [size if each.type == "app" else "" for each in rows]))
        columns += _gauges([(image.size, each.size) if each.type == "app" else None for each in rows])
    return columns


def _gauges(rows: Sequence[tuple[int, int] | None]) -> list[Column]:
    shares = [f"{row[0] / row[1]:.1%}" if row and row[1] else "" for row in rows]
    return [Column("", "number", shares), Column("", "name", [_bar(*row) if row else "" for row in rows])]


def _bar(used: int, length: int) -> str:
    filled = min(_BAR_WIDTH, max(round(used / max(length, 1) * _BAR_WIDTH), bool(used)))
    return f"[{'#' * filled:.<{_BAR_WIDTH}}]{'!' * (used > length)}"


def _detail(findings: Findings, level: Level, top: int) -> Iterator[Table]:
    """Yield a table of each region's largest items at one level, or of its largest changes from another build."""
    if not (analysis := findings.analysis):
        return
    sections = {region.name: region.sections for region in analysis.regions} | {OUTSIDE: analysis.outside}
    sizes = {region: breakdown(each, level) for region, each in sections.items()}
    ranked = {each.name: each.by[level] for each in findings.comparison.regions} if findings.comparison else sizes
    rows = []
    for region, figures in ranked.items():
        shown, rest = (list(figures)[:top], list(figures)[top:]) if top else (list(figures), [])
        here = sizes.get(region, {})
        for label, names in [*((name, [name]) for name in shown), (f"({len(rest):,} more)", rest)]:
            if names:
                size, figure = sum(here.get(name, 0) for name in names), sum(figures[name] for name in names)
                rows.append((region, printable(label), f"{size:,}", _signed(figure)))
    if rows:
        regions, labels, bytes_now, changes = zip(*rows, strict=True)
        columns = [Column("region", "name", regions), Column("bytes", "number", bytes_now)]
        yield [
            *columns,
            *([Column("change", "number", changes)] * bool(findings.comparison)),
            Column(level, "name", labels),
        ]


def _signed(change: int) -> str:
    return f"{change:+,}" if change else ""
