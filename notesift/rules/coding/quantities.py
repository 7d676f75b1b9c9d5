"""Convert numbers in a report to the words of code titles: rib counts, breast quadrants and trimesters."""

import re
from functools import lru_cache

from notesift.rules.coding.titles import ORDINALS, split_stems

TRIMESTERS = ("firsttrimester", "secondtrimester", "thirdtrimester")
_FIRST_WEEKS = (14, 28)
"""The gestational weeks that start the second and third trimesters."""
_GESTATIONAL_AGE = re.compile(
    r"\b(?=\d)(?<!\bin )(?<!than )(?<![-+/.] )(?<![-+/.])([1-4]?\d)[ -]?(?:weeks?|wks?|w ?\dd)\b(?! ago)", re.I
)
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight")
_RIB_NUMBER = re.compile(rf"\b(\d\d?(?=st|nd|rd|th|\b)|{'|'.join(ORDINALS)})")
_RANGE = re.compile(r"-|\b(?:to|through|thru)\b")
_MEASUREMENT = re.compile(r"\d+\.(?!\d| ?$)|[\d.]+ ?(?:[cm]m|days?|weeks?|months?|years?|views?)\b|\d+/[\d/]+")
_PLURAL = re.compile(r"\b(?:fractures|fxs|ribs)\b")
_CLOCK_POSITION = re.compile(r"\b(1[01]|[124578])(?::\d0|(?::\d0)? ?o.?clock)")


def count_ribs(phrase: str) -> list[str]:
    """Return the title words for the ribs that a lower-case phrase numbers.

    >>> count_ribs("fractures of the 2nd and 4th through 6th ribs")
    ['four', 'multiple']
    """
    phrase = _MEASUREMENT.sub("", phrase)
    numbers: list[int] = []
    parts = _RIB_NUMBER.split(phrase)
    for gap, text in zip(parts[::2], parts[1::2], strict=False):
        number = int(text) if text.isdigit() else ORDINALS.index(text) + 1
        numbers += range(numbers[-1] + 1, number + 1) if numbers and _RANGE.search(gap) else [number]
    if len(numbers) == 1 and numbers[0] > 1 and re.search(r"\d (?:[a-z]+ )*rib fractures", phrase):
        numbers = list(range(numbers[0]))  # A count, as in "3 left rib fractures".
    if len(numbers) > 1:
        return [_NUMBERS[min(len(numbers), len(_NUMBERS)) - 1], "multiple"]
    return ["multiple"] if _PLURAL.search(phrase) else ["one"] * len(numbers)


def convert_clock_position(phrase: str, side: str | None) -> list[str]:
    """Return the quadrant of a breast. Hours 1 to 5 are on the patient's left; 3, 6, 9 and 12 are in no quadrant."""
    if side not in ("left", "right") or not (position := _CLOCK_POSITION.search(phrase)):
        return []
    hour = int(position[1])
    return ["lower" if 3 < hour < 9 else "upper", "outer" if (hour < 6) == (side == "left") else "inner"]


@lru_cache(1)
def find_trimester(text: str) -> tuple[str, ...]:
    """Return the title word for the last gestational age in a note, or else for the latest trimester that it names."""
    if not (ages := _GESTATIONAL_AGE.findall(text)):
        return tuple(sorted(set(split_stems(text.lower())).intersection(TRIMESTERS))[-1:])
    return (TRIMESTERS[sum(int(ages[-1]) >= week for week in _FIRST_WEEKS)],)
