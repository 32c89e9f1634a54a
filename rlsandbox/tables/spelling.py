"""How people write numbers, dates and missing values."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Literal

DecimalMark = Literal[".", ","]

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
# These are real classes and categories too, so they count as missing only among numbers.
MISSING_NUMBER = re.compile(r"none|na|nan|n/a|n\.a\.|null|\.|[-\u2013\u2014]+|#[a-z/0]+[!?]", re.IGNORECASE)

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([ T]\d\d?:.*)?",
    re.IGNORECASE,
)

PATH = re.compile(r"(.*[/\\][^/\\]*|\S+)\.[a-zA-Z]\w{1,3}")
OBJECT = re.compile(r"<[\w.]+ .* at 0x\w+>|(tensor\()?\[.*\]\)?", re.DOTALL)
"""As Python prints an image or an array."""
SOME_WORDS = re.compile(r"(?=.*[^\W\d_]{2}).* .*", re.DOTALL)
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{3}")
_THOUSANDS = {".": ", '_", ",": ". '_"}
_LAKHS = {".": r"|[1-9]\d?(,\d\d)+,\d{3}(\.\d*)?", ",": ""}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)"
        rf"(\d*([{mark}]\d*)?([eE][+-]?\d+)?|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{mark}]\d*)?{_LAKHS[mark]})"
    )
    for mark, thousands in _THOUSANDS.items()
}
_AS_PYTHON = {mark: str.maketrans(mark, ".", thousands) for mark, thousands in _THOUSANDS.items()}
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.+)-")


def to_number(text: str, decimal: DecimalMark) -> float | None:
    """The number that `text` spells with this decimal mark, if it spells one."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if text.endswith((")", "-")) and (negative := _ACCOUNTANTS_MINUS.fullmatch(text)):
        text = "-" + (negative[1] or negative[2])
    return float(text.translate(_AS_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(text) else None


def is_number(text: str) -> bool:
    return to_number(text, ".") is not None or to_number(text, ",") is not None


def is_run_of_numbers(text: str) -> bool:
    """Such as '18.0 8 307.0', but neither 1 080 nor a telephone number."""
    first = text.split()[:3]
    return len(first) > 1 and all(map(is_number, first)) and ("  " in text or "." in text) and not is_number(text)


def plain_words(text: str) -> int:
    """How many words have only letters, and begin with no capital. Chinese, Japanese and Thai have no spaces."""
    words = [word.strip(".,;:!?'\"()") for word in _UNSPACED.sub(" x ", text).split()]
    return sum(word[:1].isalpha() and not word[0].isupper() and not re.search(r"[\d_/@=]", word) for word in words)


def usual_spellings(commonest_first: Iterable[str], plain: Callable[[str], str]) -> dict[str, str]:
    """For each spelling, the commonest of those that are the same when made `plain`."""
    first: dict[str, str] = {}
    return {text: first.setdefault(plain(text), text) for text in commonest_first}
