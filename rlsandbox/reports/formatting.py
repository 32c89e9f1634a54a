"""Tables of text for people, in each format with users' labels kept as text."""

import math
import re

import pandas as pd

from rlsandbox.core.errors import printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's \\ it would be read as a length
    "*": "{*}",
    **{char: f"\\{char}" for char in "&%$#_{}"},
}


def number(value: float) -> str:
    """Three or four significant digits, without an exponent for everyday sizes."""
    if math.isnan(value):
        return "-"
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value + 0.0:.3g}"
    digits = 4 if abs(value) >= 99.95 else 3
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def interval(estimate: float, low: float, high: float) -> str:
    return number(estimate) if math.isnan(low) else f"{number(estimate)} [{number(low)}, {number(high)}]"


def p_value(value: float) -> str:
    return "-" if math.isnan(value) else "under 0.001" if value < 0.001 else f"{value:.3f}"


def listed(names: list[str], most: int = 6) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def spanned(seeds: list[int]) -> str:
    is_span = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
    return f"{seeds[0]} to {seeds[-1]}" if is_span else str(seeds)


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [
        [printable(str(cell)) for cell in row]
        for row in [table.columns.tolist(), *table.astype(object).to_numpy().tolist()]
    ]


def to_text(table: pd.DataFrame) -> str:
    """Aligned columns that are never cut or wrapped, so every figure can be read and copied."""
    from rich.cells import cell_len, set_cell_size

    header, *rows = _rows(table)
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in row] for row in _rows(table)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def to_latex(table: pd.DataFrame) -> str:
    """A tabular that needs the booktabs package."""
    header, *rows = [
        " & ".join("".join(_LATEX.get(char, char) for char in cell) for cell in row) + r" \\" for row in _rows(table)
    ]
    opening = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
