"""The headline rows as one SVG chart. A longer bar is always faster."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from .row import Figures, Row, rounded

HEADLINES = (
    *("login", "exec", "make", "gcc", "python", "sqlite", "xz", "aes"),
    *("prompt", "generate", "fio-nvme-on-randread-32"),
)
SYSTEMS = {
    "native": ("Native", "#9aa5b1"),
    "berth": ("Berth", "#1769aa"),
    "qemu": ("QEMU", "#e08a1e"),
}
WIDTH, MARGIN, BARS_START, LONGEST_BAR = 820, 16, 330, 350
BAR_HEIGHT, GAP = 14, 10


def add(parent: Element, tag: str, text: str = "", **attributes: object) -> None:
    values = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    SubElement(parent, tag, values).text = text


def add_legend(chart: Element) -> None:
    add(chart, "text", "Speed; longer is faster", x=MARGIN, y=MARGIN + 11, font_weight="bold")
    for index, (name, colour) in enumerate(SYSTEMS.values()):
        left = BARS_START + 90 * index
        add(chart, "rect", x=left, y=MARGIN, width=12, height=12, fill=colour)
        add(chart, "text", name, x=left + 18, y=MARGIN + 11)


def add_bars(chart: Element, row: Row, values: dict[str, float], top: int) -> None:
    middle = top + len(values) * BAR_HEIGHT // 2
    add(chart, "text", row.title.replace("`", ""), x=MARGIN, y=middle + 4)
    speeds = {name: value if row.more_is_better else 1 / value for name, value in values.items()}
    for index, (name, speed) in enumerate(speeds.items()):
        length = max(1, round(LONGEST_BAR * speed / max(speeds.values())))
        y, colour = top + index * BAR_HEIGHT, SYSTEMS[name][1]
        add(chart, "rect", x=BARS_START, y=y, width=length, height=BAR_HEIGHT - 2, fill=colour)
        label = f"{rounded(values[name])} {row.unit}"
        add(chart, "text", label, x=BARS_START + length + 6, y=y + 10, font_size=11)


def draw_chart(rows: list[Row], results: dict[str, Figures], path: Path) -> bool:
    """Writes nothing, and returns False, if no headline row was measured on two systems."""
    chart = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"})
    add(chart, "rect", width="100%", height="100%", fill="white")
    add_legend(chart)
    top = first = 2 * MARGIN + BAR_HEIGHT
    for row in (row for name in HEADLINES for row in rows if row.name == name):
        values = {name: value for name in SYSTEMS if (value := results.get(name, {}).get(row.name))}
        if len(values) > 1:
            add_bars(chart, row, values, top)
            top += len(values) * BAR_HEIGHT + GAP
    if top == first:
        return False
    chart.attrib |= {"width": str(WIDTH), "height": str(top + GAP), "font-size": "13"}
    indent(chart)
    ElementTree(chart).write(path, encoding="unicode")
    return True
