"""A table as floats that fit the page, with no package but booktabs. Lengths are in points.

TeX cannot part a table, so it is laid out here, from the widths of Computer Modern at 8 points.
Times is narrower.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxfuse.reports.formats import Cell, Number, Style, Table
from jaxfuse.reports.text import for_latex

# One of two columns, the text of `article`, and that of an IEEE or CVPR page.
COLUMN, NARROW, WIDE = 229, 345, 495
HEIGHT, LINE, GAP = 470, 9.5, 7
# Headings are broken over lines only beyond this.
SHORT = 40
# LaTeX stops if too many floats wait for a page.
MOST_WAITING = 8

_STYLE = Style(for_latex, (r"\textbf{{{}}}", r"\underline{{{}}}"), sign=r"\rlap{{{}}}")
_WIDTHS = {
    **dict.fromkeys(map(chr, range(32, 127)), 4.75),
    **dict.fromkeys("ABCDEFGHKLNOPQRSTUVXYZw±×−+=<>&", 6.65),
    **dict.fromkeys("mMW@%#", 8.7),
    **dict.fromkeys("0123456789agov–†↑↓", 4.25),
    **dict.fromkeys("cez", 3.8),
    **dict.fromkeys("Irst()_", 3.4),
    **dict.fromkeys("fj- ", 2.85),
    **dict.fromkeys("il.,:;'!", 2.4),
}
_BOLD, _LETTER, _CODE_POINT = 1.16, 6.65, 40


class _Piece(NamedTuple):
    code: str
    height: float
    width: float = 0


def _width(cell: Cell) -> float:
    text = "–" if cell is None else str(cell)
    is_number = isinstance(cell, Number)
    plain = re.sub(r"\^AB/F", "ABFI", text.replace("-", "−") if is_number else text)
    width = sum(_WIDTHS.get(c) or (_CODE_POINT if "U+" in for_latex(c) else _LETTER) for c in plain)
    return width * (_BOLD if isinstance(cell, Number) and cell.place == 1 else 1)


def _words(text: str) -> list[str]:
    """What a line may be broken after."""
    return re.split(r"(?<=[ _=])(?![↑↓])|(?<=[a-z][./])(?=\w)", text)


def _breakable(text: str, width: float) -> str:
    def word(letters: str) -> str:
        pieces = letters if _width(letters.strip()) > width else [letters]
        return r"\allowbreak{}".join(map(for_latex, pieces))

    joined = r"\allowbreak{}".join(map(word, filter(None, _words(text))))
    return joined.replace(r" \allowbreak{}", " ")


def _fitted(cell: Cell, width: float, box: str, align: str) -> _Piece:
    if not isinstance(cell, str) or _width(cell) <= width:
        return _Piece(_STYLE.text(cell), LINE)
    text = rf"\parbox[{box}]{{{width:.0f}pt}}{{\{align}\strut {_breakable(cell, width)}\strut}}"
    return _Piece(text, LINE * math.ceil(1.5 * _width(cell) / width))


def _column_widths(table: Table, page: float) -> list[float]:
    widths = []
    for heading, *cells in zip(table.header, *table.lines, strict=True):
        longest = max(_width(word.strip()) for word in _words(str(heading)))
        least = _width(heading) if _width(heading) <= SHORT else min(longest, 2 * SHORT)
        widths.append(float(math.ceil(max([least, *map(_width, cells)]))))
    # The labels give way, the widest first, until any one column fits beside them.
    room = min(0.6 * page, page - max(widths[table.labels :], default=0)) - GAP * table.labels
    while sum(widths[: table.labels]) > max(room, 2 * GAP * table.labels):
        widths[widths.index(max(widths[: table.labels]))] -= 1
    return widths


def _line(cells: list[_Piece]) -> _Piece:
    return _Piece(" & ".join(cell.code for cell in cells) + r" \\", max(c.height for c in cells))


def _heading(table: Table, widths: list[float]) -> _Piece:
    sides = ["raggedright"] * table.labels + ["raggedleft"] * (len(widths) - table.labels)
    names = zip(table.header, widths, sides, strict=True)
    last = _line([_fitted(name, width, "b", side) for name, width, side in names])
    if not any(table.groups):
        return last
    cells, rules = [_Piece("", LINE)] * table.labels, ""
    for span in table.spans():
        group = table.groups[span[0]]
        name = _fitted(group, sum(widths[c] + GAP for c in span) - GAP, "b", "centering")
        cells.append(name._replace(code=rf"\multicolumn{{{len(span)}}}{{c}}{{{name.code}}}"))
        rules += rf"\cmidrule(l){{{span[0] + 1}-{span[-1] + 1}}}" * bool(group)
    first = _line(cells)
    return _Piece(f"{first.code}\n{rules}\n{last.code}", first.height + LINE + last.height)


def _tabulars(table: Table, page: float) -> Iterator[_Piece]:
    whole = _column_widths(table, page)
    room = page - sum(whole[: table.labels]) - GAP * table.labels
    for part in table.parts([width + GAP for width in whole], room):
        widths = _column_widths(part, page)
        widths[: table.labels] = map(min, widths[: table.labels], whole)
        heading = _heading(part, widths)
        lines = [
            _line([_fitted(*cell, "t", "raggedright") for cell in zip(line, widths, strict=True)])
            for line in part.lines
        ]
        columns = "l" * part.labels + "r" * (len(widths) - part.labels)
        frame = heading.height + 3 * LINE
        for some in _packed(lines, HEIGHT - frame):
            code = [
                rf"\par\medskip\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
                *(r"\toprule", heading.code, r"\midrule"),
                *(line.code for line in some),
                *(r"\bottomrule", r"\end{tabular}"),
            ]
            height = frame + sum(line.height for line in some)
            yield _Piece("\n".join(code), height, sum(widths) + GAP * (len(widths) - 1))


def _packed(pieces: list[_Piece], height: float) -> list[list[_Piece]]:
    pages: list[list[_Piece]] = [[]]
    for piece in pieces:
        if pages[-1] and sum(other.height for other in [*pages[-1], piece]) > height:
            pages.append([])
        pages[-1].append(piece)
    return pages


def _floats(table: Table, label: str, page: float) -> str:
    pieces = list(_tabulars(table, page))
    is_slim = max(piece.width for piece in pieces) <= COLUMN
    kind, width = ("table", COLUMN) if is_slim else ("table*", NARROW)
    for note in table.notes:
        text = rf"\par\smallskip{{\raggedright {_breakable(note, COLUMN)}\par}}"
        pieces.append(_Piece(text, LINE * (math.ceil(1.1 * _width(note) / width) + 0.4)))
    # LaTeX gives the number.
    title = re.sub(r"^Table [\dIVX]+[:.] ", "", table.title)
    caption = _breakable(f"{title}. {table.caption}" if table.caption else title, COLUMN)
    code = []
    for number, contents in enumerate(_packed(pieces, HEIGHT)):
        further = (
            rf"\addtocounter{{table}}{{-1}}\caption[]{{{_breakable(title, COLUMN)}, continued}}"
        )
        code += [
            *[r"\clearpage"] * (number % MOST_WAITING == MOST_WAITING - 1),
            rf"\begin{{{kind}}}[!tp]\centering",
            further if number else rf"\caption{{{caption}}}\label{{{label}}}",
            rf"\fontsize{{8}}{{{LINE}}}\selectfont\setlength{{\tabcolsep}}{{{GAP / 2}pt}}",
            *(piece.code for piece in contents),
            rf"\end{{{kind}}}",
        ]
    return "\n".join(code) + "\n"


def to_latex(table: Table, label: str) -> str:
    """If a wide page would take more of it across, both layouts are given, and TeX takes one."""
    wide, narrow = (_floats(table, label, page) for page in (WIDE, NARROW))
    if wide == narrow:
        return wide
    return f"\\ifdim\\textwidth>{WIDE}pt\n{wide}\\else % for a narrower page\n{narrow}\\fi\n"
