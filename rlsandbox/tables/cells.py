"""A CSV, TSV or xlsx file as rows of text, before anything is known of what the rows mean."""

import csv
import io
import math
import re
import statistics
import zipfile
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.tables.spelling import is_number, is_run_of_numbers

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 200_000_000
# Of two that fit, the earlier wins: the commas in a file with semicolons are decimal marks.
SEPARATORS = "\t;,|"
ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]
QUOTED = r'"[^"]*"'
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".zip", ".gz", ".pdf")
SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
"""How other formats begin, whatever the file's name."""
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


@dataclass(frozen=True)
class Cells:
    rows: dict[int, list[str]]
    """The rows that hold anything, by the line that each starts on."""
    origin: str
    """How the file was read, in words."""
    separator: str | None = None


def read_cells(path: Path, *, separator: str | None, encoding: str | None, sheet: str | None) -> Cells:
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"{path.name}: {path.suffix} files are not read. Save the table as CSV or xlsx.")
    try:
        size = path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise _too_large(path, "is", size, MAX_FILE_BYTES)
        content = path.read_bytes()
        for signature, kind in SIGNATURES.items():
            if content.startswith(signature):
                raise InputError(f"{path.name} is {kind}, whatever its name. Save the table as CSV or xlsx.")
        if path.suffix.lower() in WORKBOOK_SUFFIXES or content.startswith(b"PK\x03\x04"):
            return _read_workbook(path, content, sheet)
        if sheet is not None:
            raise InputError(f"{path.name} is not an xlsx workbook, so it has no sheet {sheet!r}.")
        return _read_text(path, decode(path, content, encoding), separator)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def _too_large(path: Path, verb: str, size: int, limit: int) -> InputError:
    return InputError(
        f"{path.name} {verb} {size / 1e6:,.1f} MB, and the limit is {limit / 1e6:,.0f} MB. "
        "Save a sample of its rows, or pass a DataFrame from Python."
    )


def decode(path: Path, content: bytes, encoding: str | None) -> charset_normalizer.CharsetMatch:
    # The detector's own ranking often garbles a table, which is no prose: take the first that decodes.
    candidates = [encoding] if encoding else ENCODINGS
    matches = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=math.inf)
    decoded = min(matches, key=lambda match: 0 if encoding else ENCODINGS.index(match.encoding), default=None)
    if decoded is None:
        raise InputError(
            f"{path.name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Save it as 'CSV UTF-8', or set the encoding."
        )
    return decoded


def _read_text(path: Path, decoded: charset_normalizer.CharsetMatch, separator: str | None) -> Cells:
    text = str(decoded).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not text.strip():
        raise InputError(f"{path.name} is empty. Export the table again.")
    separator = SEPARATOR_NAMES.get(separator, separator) if separator else _sniff_separator(path, text)
    if len(separator) != 1 or separator in '"\n\r':
        raise InputError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))

    # Strict, since a quote that is never closed would swallow the rows after it. Spaces may follow one.
    text = re.sub(rf"({QUOTED})(?: +(?=[{re.escape(separator)}\n]))?", r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path.name}, line {line}: cannot split {text.split(chr(10))[line - 1][:60]!r} ({error}). "
            "A quoted value must end with a quote just before the separator; double any quote inside it."
        ) from error
    return Cells(rows, f"{decoded.encoding.replace('_', '-')}, separated by {separator!r}", separator)


def _sniff_separator(path: Path, text: str) -> str:
    # Quoted text and titles say nothing about the separator, so the sample goes without them.
    lines = re.sub(f"{QUOTED}|'", "x", text[:1_000_000]).split("\n")[:200]
    if _is_aligned_by_spaces(lines):
        return " "
    marks = {line: sum(map(line.count, SEPARATORS)) for line in lines if line.strip(SEPARATORS + " ")}
    if 4 * sum(map(bool, marks.values())) <= len(marks) and not any("," in line for line in marks):
        return ","  # one column, which may hold texts or paths
    least = max(1, statistics.median_high([*marks.values(), 0]) // 2)
    lines = [line for line in lines if marks.get(line, 0) >= least]
    # The sniffer forgives one odd line in twenty, so a short file's data must outweigh what is above it.
    sample = "\n".join(lines + lines[len(lines) // 2 :] * 40)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(sample, SEPARATORS).delimiter
    except csv.Error as error:
        # Some lines are ragged. A mark that is in most lines is the separator, and those lines will be named.
        for mark in SEPARATORS:
            if 2 * sum(mark in line for line in lines) > len(marks):
                return mark
        raise InputError(
            f"{path.name}: no comma, semicolon, tab, bar or space splits the lines into equally many columns. "
            "Set the separator, and any line that does not fit will be named."
        ) from error


def _is_aligned_by_spaces(lines: list[str]) -> bool:
    """Whether spaces part nearly all lines alike, and a mark that is there too does not explain them."""
    rows = [line for line in lines if line.strip()]
    width = statistics.mode(len(line.split()) for line in rows) if rows else 0
    even = [line for line in rows if len(line.split()) == width]
    if width < 2 or len(even) < min(len(rows) - 1, 0.9 * len(rows)):
        return False
    if any(re.search("[;,|]", word) and not is_number(word) for line in even for word in line.split()):
        return False
    cells = [[cell.strip() for cell in re.split(f"[{SEPARATORS}]", line)] for line in even]
    spaced = [row for row in cells if len(row) == 1 or any("  " in cell or is_run_of_numbers(cell) for cell in row)]
    return 2 * len(spaced) > len(rows)


def _read_workbook(path: Path, content: bytes, sheet: str | None) -> Cells:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise _too_large(path, "unpacks to", unpacked, MAX_UNPACKED_BYTES)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        if sheet is not None and sheet not in pages:
            raise InputError(f"{path.name} has no sheet {sheet!r}. {suggestion(sheet, pages)}")
        visible = [title for title, page in pages.items() if page.sheet_state == "visible"]
        for title in [sheet] if sheet else visible:
            pages[title].reset_dimensions()  # The stored size is often wrong.
            texts = ([_as_text(value) for value in row] for row in pages[title].iter_rows(values_only=True))
            rows = {line: cells for line, cells in enumerate(texts, start=1) if any(cells)}
            if any(sum(map(bool, cells)) > 1 for cells in rows.values()):  # Else a cover sheet.
                width = max(map(len, rows.values()))
                padded = {line: cells + [""] * (width - len(cells)) for line, cells in rows.items()}
                others = ", ".join(repr(other) for other in visible if other != title)
                return Cells(padded, f"sheet {title!r}" + (f"; not read: {others}" if others else ""))
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(
            f"{path.name} is not a readable xlsx workbook. Save it again, without a password, "
            "or name it .csv if it is text."
        ) from error
    place = f"Sheet {sheet!r} of {path.name}" if sheet else path.name
    raise InputError(f"{place} holds no table of two columns or more. Export the table again.")


def _as_text(value: object) -> str:
    if isinstance(value, float):
        # With an exponent, 1.234 cannot be taken for a thousand and more.
        return str(int(value)) if value.is_integer() else np.format_float_scientific(value)
    return "" if value is None else str(value).strip()
