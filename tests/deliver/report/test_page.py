"""The page in Chromium, for a made-up target that is as large and as oddly named as any."""

import pytest

from build_rules.backends.nncase import placement
from build_rules.base.outline import BufferOutline, LayerOutline, OutlinedCode
from build_rules.base.signature import Tensor
from build_rules.deliver.report.confusion import Cell, Confusion
from build_rules.deliver.report.memory import Contents, Memory, Region
from build_rules.deliver.report.models import Model
from build_rules.deliver.report.page import Page, render
from build_rules.deliver.report.treemap import Item
from build_rules.deliver.report.verified import Deployed, LayerCost, Measured, Verified
from build_rules.deliver.tasks import Task
from build_rules.platforms.memory.analysis import RegionUse, Section

pytestmark = pytest.mark.slow

ODD = "*/ </script></style></title>\"'><img src=x.png><!-- {{ 7 * 7 }} &amp; 模型"
LONG = "long" * 60


def model(name, count):
    """Layer n takes 10 * (n + 1) instructions. Each seventh class is once taken for class 0."""
    tensors = (Tensor(name, "int8", (1, count), 0.5),)
    layers = tuple(LayerOutline(f"{name} {n}", "conv", "f", (), ("int8[1]",), 100, 0) for n in range(count))
    buffers = tuple(BufferOutline(name, "tensor", n % 2 * 60, 100, n, min(n + 1, count - 1)) for n in range(count))
    cells = [Cell(n, n, 3) for n in range(count)] + [Cell(n, 0, 1) for n in range(7, count, 7)]
    measured = Measured(
        samples=sum(cell.samples for cell in cells),
        reference=name,
        deployed=Deployed(name, None),
        accuracy=0.9999,
        layers=[LayerCost(10 * (n + 1)) for n in range(count)],
        confusion=Confusion([f"{name} {n}" for n in range(count)], cells),
    )
    placed = placement.Placement(name, [placement.Layer(name, name, "CPU", (1, 2), reason=name, fix=name)])
    return Model(
        name=name,
        code=OutlinedCode(name, tensors, tensors, 160, 0, layers, buffers),
        measured=measured,
        placement=placed,
    )


def page_of(name, count):
    items = [Item(f"{name} {n}", count - n, name, name) for n in range(count)]
    size, contents = sum(item.size for item in items), Contents(name, items)
    region = Region(RegionUse(name, 0, size // 2, size, (Section(name, 0, size, False, True, ()),)), contents, name)
    return Page(
        target=name,
        about=[name],
        written="today",
        memory=Memory(regions=[region], maps=[contents]),
        models=[model(name, count)],
        tasks=[Task(name, (), "failed", name, 1, name), Task("next", (name,), "not run", name)],
        verified=Verified(False, "emulator", "shipped", {}),
        warnings=[name],
    )


@pytest.fixture
def show(browser, tmp_path):
    def show(name, count, **options):
        path = tmp_path / "report.html"
        path.write_text(render(page_of(name, count)), encoding="utf-8")
        browser.open(path, **options)

    return show


def test_a_name_is_only_ever_text(browser, show):
    show("plain", 8)
    elements = browser.each("*", "e.tagName + e.getAttributeNames()")
    show(ODD, 8)
    assert browser.each("*", "e.tagName + e.getAttributeNames()") == elements
    assert browser.text("h1") == browser.text("#failures pre") == ODD
    assert browser.table("Contents")[0]["Symbol"] == browser.table("Layers")[0]["Layer"] == f"{ODD} 0"
    assert browser.boxes(".treemap .box")[0]["title"].startswith(f"{ODD} 0\n")
    show("a\u202eb\x00\udc80", 8)
    assert browser.text("h1") == r"a\u202eb\x00\udc80"


def test_a_thousand_layers_and_classes_are_sorted_and_filtered_by_keyboard(browser, show):
    show("big", 1000)
    assert "Accuracy>99.9%" in browser.text(".cards")
    assert [row["Arena"] for row in browser.table("Layers")] == ["100"] + ["160"] * 999
    assert browser.each(".scatter path", "e.getAttribute('d').split('M').length - 1") == [1000, 142]
    assert len(browser.table("Commonest")) == 10

    browser.value("""document.querySelector('[aria-label^="Filter: Layers"]').focus()""")
    for _ in range(7):
        browser.press("Tab")
    assert browser.value("document.activeElement.textContent") == "Instructions"
    browser.press("Enter")
    assert [row["Instructions"] for row in browser.table("Layers")] == [f"{n:,}" for n in range(10000, 0, -10)]

    browser.value("""document.querySelector('[aria-label^="Filter: Classes"]').focus()""")
    browser.call("Input.insertText", text="BIG 994")
    [row] = browser.table("Classes")
    assert (row["Recall"], row["Precision"], row["Most often taken for"]) == ("75.0%", "100.0%", "big 0 (1)")
    assert browser.trouble() == []


@pytest.mark.parametrize(("width", "media"), [(340, "screen"), (700, "print")])
def test_nothing_sticks_out_of_a_narrow_window_or_a_sheet(browser, show, width, media):
    show(LONG, 20, width=width, media=media)
    assert browser.value("document.documentElement.scrollWidth") <= width
    if media == "print":
        assert not any(browser.each(".table", "e.scrollHeight > e.clientHeight + 1"))


def luminance(colour):
    channels = [float(each) / 255 for each in colour.partition("(")[2].rstrip(")").split(",")[:3]]
    linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize(
    ("scheme", "media", "dark"), [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]
)
def test_text_has_the_contrast_that_wcag_asks(browser, show, scheme, media, dark):
    show("plain", 8, scheme=scheme, media=media)

    def shade(name):
        style = f"document.body.style.outlineColor = 'var(--{name})'; getComputedStyle(document.body).outlineColor"
        return luminance(browser.value(style)) + 0.05

    assert (shade("paper") < shade("ink")) == dark
    pairs = [
        (text, ground) for text in ("ink", "quiet", "accent", "good", "bad", "unsure") for ground in ("paper", "panel")
    ]
    for pair in [*pairs, *(("ink", f"c{n}") for n in range(7))]:
        low, high = sorted(map(shade, pair))
        assert high / low >= 4.5, pair
