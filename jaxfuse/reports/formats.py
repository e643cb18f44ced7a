"""One table, as terminal text, Markdown and CSV."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jaxfuse.reports.text import for_csv, for_markdown, one_line

# Numbers across a screen, in a table that can be parted between its groups.
_MOST_COLUMNS = 12
BETTER, WORSE, FLAGGED = "⁺", "⁻", "†"


@dataclass
class Number:
    """A value, with a standard deviation or an interval. `flagged` ones get a dagger."""

    value: float
    digits: int = 4
    spread: float | None = None
    interval: tuple[float, float] | None = None
    # 1 for the best, 2 for the second.
    place: int = 0
    flagged: bool = False
    signed: bool = False
    # Of its test against the baseline: the corrected p-value, and BETTER or WORSE if that is low.
    p: float | None = None
    verdict: str = ""

    def __str__(self) -> str:
        style = f"{'+' if self.signed else ''}z.{self.digits}f"
        text = format(self.value, style)
        if self.spread is not None:
            text += f" ± {self.spread:.{self.digits}f}"
        if self.interval:
            text += f" ({self.interval[0]:{style}}, {self.interval[1]:{style}})"
        return text

    @property
    def sign(self) -> str:
        return FLAGGED if self.flagged else self.verdict


Cell = str | Number | None


class Style(NamedTuple):
    escape: Callable[[str], str]
    # Format strings for the best number and the second.
    places: tuple[str, str]
    minus: str = "−"
    sign: str = "{}"

    def text(self, cell: Cell) -> str:
        if not isinstance(cell, Number):
            return self.escape("–" if cell is None else cell)
        shown = ("{}", *self.places)[cell.place].format(
            self.escape(str(cell).replace("-", self.minus))
        )
        return shown + (self.sign.format(self.escape(cell.sign)) if cell.sign else "")


@dataclass
class Table:
    """The first `labels` columns name a line; the others hold numbers, or None for none."""

    title: str
    header: list[str]
    lines: list[list[Cell]]
    labels: int = 1
    notes: list[str] = field(default_factory=list)
    # What a reader must know to compare its numbers with others.
    caption: str = ""
    # The name of each column's group, if it has groups.
    groups: list[str] = field(default_factory=list)
    # A label column that only CSV needs, since it has no notes.
    in_notes: int | None = None

    def for_reading(self) -> "Table":
        if (at := self.in_notes) is None:
            return self
        header, lines = [*self.header], [[*line] for line in self.lines]
        del header[at]
        for line in lines:
            del line[at]
        return replace(self, header=header, lines=lines, labels=self.labels - 1, in_notes=None)

    def part(self, columns: Sequence[int]) -> "Table":
        """The labels and these columns, without the lines that have nothing there."""
        kept = [*range(self.labels), *columns]
        is_whole = len(kept) == len(self.header)
        lines = [line for line in self.lines if is_whole or any(line[c] for c in columns)]
        return replace(
            self,
            header=[self.header[c] for c in kept],
            lines=[[line[c] for c in kept] for line in lines],
            groups=self.groups and [self.groups[c] for c in kept],
        )

    def spans(self) -> list[list[int]]:
        """The columns of numbers, by group."""
        columns = range(self.labels, len(self.header))
        runs = itertools.groupby(columns, lambda c: self.groups[c] if self.groups else c)
        return [list(run) for _, run in runs]

    def parts(self, widths: Sequence[float], room: float) -> Iterator["Table"]:
        """As few as fit in the room beside the labels. A group is parted only if it must be."""
        columns: list[int] = []
        for span in self.spans():
            fits = sum(widths[c] for c in span) <= room
            for piece in [span] if fits else [[c] for c in span]:
                if columns and sum(widths[c] for c in columns + piece) > room:
                    yield self.part(columns)
                    columns = []
                columns += piece
        yield self.part(columns)


def _screens(table: Table, style: Style) -> Iterator[list[list[str]]]:
    """The texts of each part. A group's name stands over its first column."""
    for part in table.parts([1] * len(table.header), _MOST_COLUMNS) if table.groups else [table]:
        over = [name * (name != left) for left, name in itertools.pairwise(["", *part.groups])]
        lines: list[Sequence[Cell]] = [*filter(None, [over]), part.header, *part.lines]
        yield [list(map(style.text, line)) for line in lines]


def to_text(table: Table) -> str:
    screens = []
    for texts in _screens(table, Style(one_line, ("*{}", "~{}"), "-")):
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        lines = (
            "  ".join(
                cell.ljust(width) if column < table.labels else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            )
            for line in texts
        )
        screens.append("\n".join(lines))
    title, *notes = map(one_line, [table.title, table.caption, *table.notes])
    return "\n".join(filter(None, [title, "\n\n".join(screens), *notes])) + "\n"


def to_markdown(table: Table) -> str:
    bodies = []
    for header, *lines in _screens(table, Style(for_markdown, ("**{}**", "*{}*"))):
        rule = ["---" if column < table.labels else "---:" for column in range(len(header))]
        bodies.append("\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines]))
    title, caption, *notes = map(for_markdown, [table.title, table.caption, *table.notes])
    return "\n\n".join(filter(None, [f"## {title}", caption, *bodies, *notes])) + "\n"


def _fields(cell: Cell) -> dict[str, object]:
    """A cell as CSV columns, by the ending that each adds to the header."""
    if not isinstance(cell, Number):
        return {"": for_csv(cell or "")}
    low, high = cell.interval or (None, None)
    numbers = {"": cell.value, " sd": cell.spread, " low": low, " high": high, " p": cell.p}
    fields: dict[str, object] = {end: f"{x:.8g}" for end, x in numbers.items() if x is not None}
    if mark := "optimised" if cell.flagged else ("", "best", "second")[cell.place]:
        fields[" mark"] = mark
    return fields


def to_csv(table: Table) -> str:
    lines = [[_fields(cell) for cell in line] for line in table.lines]
    columns = [
        (column, ending)
        for column in range(len(table.header))
        for ending in ("", " sd", " low", " high", " p", " mark")
        if not ending or any(ending in line[column] for line in lines)
    ]
    names = [
        f"{group} {name}".strip() if group else name
        for group, name in itertools.zip_longest(table.groups, table.header)
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(for_csv(names[c].rstrip(" ↑↓") + ending) for c, ending in columns)
    writer.writerows([line[c].get(ending, "") for c, ending in columns] for line in lines)
    return text.getvalue()
