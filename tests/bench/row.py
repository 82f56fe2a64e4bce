"""What a module in rows/ declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .systems import System

GUESTS = ("berth", "qemu")
Figures = dict[str, float | None]  # by row; None where measuring failed


@dataclass(frozen=True)
class Row:
    name: str  # for --rows, which also takes the name of a module
    title: str
    unit: str  # more is better if it is a rate or a factor, and otherwise less
    measure: Callable[[System], float]  # one sample
    goal: str = ""
    systems: tuple[str, ...] = (*GUESTS, "native")
    add_files: Callable[[Path], None] | None = None  # fills the guest's /bench
    warm_up: bool = False  # throws a first sample away
    # Columns whose samples take turns with Berth's, such as the same work on its guest's disk.
    beside: Mapping[str, Callable[[System], float]] = field(default_factory=dict)

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s") or self.unit in ("×", "IOPS")


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
