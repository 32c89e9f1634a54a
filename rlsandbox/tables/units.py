"""Numbers that carry a unit or a currency, such as 1.37kg and $12,345."""

import re
from collections import Counter
from typing import NamedTuple

from rlsandbox.tables.spelling import is_number, usual_spellings

WITH_DECIMAL_POINT = frozenset("$£¥₹")
"""Where these currencies are spent, a comma parts thousands."""
_CURRENCY = r"(?:[A-Z]{1,2})?\$|[€£¥₹₽₩₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_UNIT = r"[%‰]|°\s?[CF]?|[^\W\d_]{1,12}[²³23]?\.?(?:/[^\W\d_]{1,6}[²³23]?)?"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+(\u2212]?)(?P<before>{_CURRENCY})?\s*(?P<amount>[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*?)"
    rf"(?!(?<=\.)[^\W\d_])"  # 7.wav is a file
    rf"\s*(?P<after>{_CURRENCY}|{_UNIT})?(?P<close>[-)]?)"
)
_NO_UNITS = frozenset({"st", "nd", "rd", "th", "am", "pm"})


class Quantity(NamedTuple):
    amount: str
    unit: str


def read_quantities(texts: list[str]) -> dict[str, Quantity]:
    """Those of `texts` that are a number with a unit. Each unit goes by its commonest spelling."""
    found = {}
    for text in texts:
        if not is_number(text) and (parts := _QUANTITY.fullmatch(text)):
            amount = parts["sign"] + parts["amount"] + parts["close"]
            unit = " ".join(filter(None, [parts["before"], parts["after"]]))
            if is_number(amount) and unit.lower() not in _NO_UNITS:
                found[text] = Quantity(amount, unit)
    spellings = Counter(quantity.unit for quantity in found.values()).most_common()
    usual = usual_spellings((unit for unit, _ in spellings), _plain)
    return {text: Quantity(amount, usual[unit]) for text, (amount, unit) in found.items()}


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def _plain(unit: str) -> str:
    """kg is KG and years is year, but ms is not m, and mW is not MW."""
    if re.fullmatch(r"m[A-KM-Z][a-z]*", unit):
        return unit
    word = unit.casefold().removesuffix(".").replace(" ", "")
    return word.removesuffix("s") if len(word) > 2 else word
