"""Where the table lies among a file's rows: below any title, above any total, with or without a header."""

import itertools
import re
from collections.abc import Sequence

import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.kinds import SUFFIXES
from rlsandbox.tables.columns import item_kind
from rlsandbox.tables.spelling import MISSING, MISSING_NUMBER, is_number

SAMPLE_ROWS = 500
RULE = re.compile(r":?-+:?")
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def find_table(rows: dict[int, list[str]], header: bool | None) -> tuple[pd.DataFrame, list[str]]:
    """The table as text, indexed by line, and a note on each liberty taken."""
    notes = []
    lines = [line for line, row in rows.items() if not all(cell in MISSING or RULE.fullmatch(cell) for cell in row)]
    sample = list(itertools.islice(rows.values(), SAMPLE_ROWS))
    used_columns = len({position for row in sample for position, cell in enumerate(row) if cell})
    if used_columns < 2 and not (sample and item_kind({"".join(row) for row in sample}, len(sample))):
        raise InputError("the table needs two columns, or one of texts or paths. Set the separator, or the sheet.")
    while lines and _is_title(rows[lines[0]], used_columns):
        notes.append(f"Skipped line {lines[0]} above the table: {_shown(rows[lines[0]])}.")
        del lines[0]
    if len(lines) < 2:
        raise InputError("found no rows of data below a header. Export the table again.")

    first_line, first = lines[0], rows[lines[0]]
    if header is None:
        header = _is_header(first_line, first, [rows[line] for line in lines[1:SAMPLE_ROWS]])
    if header:
        del lines[0]
    else:
        notes.append(f"Line {first_line} is data, not a header: the columns are column_1, column_2, ...")
    while len(lines) > 1 and used_columns > 2 and _is_footnote(rows[lines[-1]]):
        notes.append(f"Skipped line {lines[-1]} below the table: {_shown(rows[lines[-1]])}.")
        del lines[-1]
    if _is_total(rows[lines[-1]], [rows[line] for line in lines[:-1]]):
        notes.append(f"Skipped line {lines[-1]}, a row of totals: {_shown(rows[lines[-1]])}.")
        del lines[-1]

    if header and _has_unnamed_index(first, [rows[line] for line in lines]):
        notes.append(f"Line {first_line} has one name too few, so the first column is taken for an index.")
        first = ["", *first]

    width = len(first)
    least = max(position for position, cell in enumerate(first, start=1) if cell)
    for line in lines:
        if len(rows[line]) < least or any(rows[line][width:]):
            raise InputError(
                f"line {line} has {len(rows[line])} cells where line {first_line} has {width}: "
                f"{_shown(rows[line])}. Give it one cell a column, quoting any value that holds "
                "the separator, or delete the line."
            )
    frame = pd.DataFrame([(rows[line] + [""] * width)[:width] for line in lines], index=lines, dtype=object)
    names = first if header else [""] * width
    kept = [position for position in range(width) if names[position] or frame[position].any()]
    return frame[kept].set_axis([names[position] for position in kept], axis="columns"), notes


def _shown(row: Sequence[str]) -> str:
    return repr(" | ".join(filter(None, row))[:60])


def _has_unnamed_index(header: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """As R's write.table and pandas' to_string write it."""
    counts_up = all(row[0].isdecimal() for row in below) and all(
        int(a[0]) < int(b[0]) for a, b in itertools.pairwise(below)
    )
    return all(len(row) == len(header) + 1 for row in below) and any(row[-1] for row in below) and counts_up


def _is_title(row: Sequence[str], used_columns: int) -> bool:
    filled = [cell for cell in row if cell]
    return 2 * len(filled) <= used_columns and (len(filled) == len(row) == 1 or not is_number(filled[0]))


def _is_footnote(row: Sequence[str]) -> bool:
    return bool(row[0]) and not any(row[1:]) and not is_number(row[0])


def _is_total(row: Sequence[str], above: Sequence[Sequence[str]]) -> bool:
    label, *rest = filter(None, row)
    is_labelled = TOTAL.fullmatch(label) and all(map(is_number, rest))
    return bool(above and is_labelled) and not any(label in other for other in above)


def _is_header(line: int, first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    numbers, words = [], []
    for top, *cells in itertools.zip_longest(first, *below, fillvalue=""):
        values = [cell for cell in cells if cell not in MISSING]
        if item_kind([top], rows=1) in SUFFIXES:
            return False  # The name of a file.
        if is_number(top):
            numbers.append(top)
        elif top not in MISSING and not MISSING_NUMBER.fullmatch(top):
            if 2 * sum(map(is_number, values)) > len(values):
                return True  # A word above a column of numbers.
            words.append((top, values))
    if not numbers:
        return 2 * sum(top in values for top, values in words) <= len(words)

    counts_up = len(numbers) >= 3 and all(
        left.isdecimal() and right.isdecimal() and int(right) == int(left) + 1
        for left, right in itertools.pairwise(numbers)
    )
    stands_out = any(top not in values and 2 * len(set(values)) <= len(values) for top, values in words)
    if counts_up or stands_out:
        raise InputError(
            f"line {line} could be column names or data: {_shown(first)}. "
            "Say whether there is a header, or give the columns names that are not numbers."
        )
    return False
