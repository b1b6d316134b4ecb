"""How one date is written, with or without a time of day."""

import contextlib
import re
from datetime import datetime, timedelta

from postprint.core.text import fold

# English, German, French and Spanish. Three letters or more of a name are enough.
_MONTH_NAMES = (
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # juin or juillet
}

_LONGEST = 80
_TIME = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?$"
)
# "CET" or "[Europe/Berlin]", after a time. The first group is the time and any offset.
_ZONE_NAME = re.compile(
    r"(\d:\d\d[\d:.,]*(?: ?[AaPp][Mm]\b)?+(?P<offset> ?(?:UTC|GMT)?[+-][\d:]+|Z\b)?+) ?"
    r"[\[(]?(?P<name>[A-Z]{3,5}|(?:[A-Z]\w+/)+[A-Z][\w+-]+|(?:[A-Z][a-z]+ )+Time)[\])]?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ")
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<month>[^\W\d_]+)"
_GAP = r"[-/., ]+(?:de )?"
MONTH_AND_SHORT_YEAR = re.compile(rf"{_NAME}\.?[- ](?P<year>\d\d)")  # as spreadsheets show months
_SPELLINGS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[.日]?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>\d{4})(?:(?:[-/年]|[- ]?m)(?P<month>\d\d?)月?)?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)",
        r"(?P<month>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<year>\d{4})[-/:. ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[-/. ]?(?P<year>\d{4})",
        r"(?P<quarter>[1-4])q[-/ ]?(?P<year>\d{4})",
        rf"(?P<first>\d\d?)([-/.]) ?(?P<second>\d\d?)\2 ?{_YEAR}",
        rf"{_DAY}{_GAP}{_NAME}{_GAP}{_YEAR}",
        rf"{_NAME}{_GAP}{_DAY}{_GAP}{_YEAR}",
        rf"{_NAME}{_GAP}(?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}}){_GAP}{_NAME}{_GAP}{_DAY}",
        rf"(?P<year>\d{{4}}){_GAP}{_NAME}",
        MONTH_AND_SHORT_YEAR,
    )
)

_YEAR_FIRST = re.compile(r"\d\d(?:([-/.]) ?\w+\1 ?\d\d?|年\d\d?月\d\d?日)(?![\d/])")
_YEAR_LAST = re.compile(r"\d\d?([-/.]) ?\d\d?\1")

# Dates written as a count: the pattern, the moment it starts from, and its step.
_COUNTS = (
    (re.compile(r"\d{5}(?:[.,]\d+)?"), datetime(1899, 12, 30), timedelta(days=1)),
    (re.compile(r"\d{9,10}(?:[.,]\d+)?"), datetime(1970, 1, 1), timedelta(seconds=1)),
    (re.compile(r"\d{13}"), datetime(1970, 1, 1), timedelta(milliseconds=1)),
)


def parse_date(cell: str, *, day_first: bool) -> datetime | None:
    """Return the moment that a cell spells out, with its offset if it has one; else `None`.

    A month, a quarter or a year stands for its first day.

    Examples:
        >>> str(parse_date("01/02/2024 3:30 PM", day_first=True))
        '2024-02-01 15:30:00'
    """
    if len(cell) > _LONGEST:
        return None
    try:
        return _parse_iso(cell) or _parse_spelled(_WEEKDAY.sub("", fold(cell)), day_first)
    except (ValueError, OverflowError):  # no such day, month or hour
        return None


def parse_year_first(cell: str) -> datetime | None:
    """Return a cell's moment if it starts with a year of two digits; any other as `parse_date`.

    Examples:
        >>> str(parse_year_first("23/01/31"))
        '2023-01-31 00:00:00'
    """
    if _YEAR_FIRST.match(cell):
        cell = f"{_full_year(cell[:2])}{cell[2:]}"
    elif _YEAR_LAST.match(cell):
        return None
    return parse_date(cell, day_first=True)


def split_zone_name(cell: str) -> tuple[str, str]:
    """Return a cell without its zone's name, and that name if no offset stands for it.

    Examples:
        >>> split_zone_name("2024-01-31 10:00 CET"), split_zone_name("10:00+01:00[Europe/Rome]")
        (('2024-01-31 10:00', 'CET'), ('10:00+01:00', ''))
    """
    found = _ZONE_NAME.search(cell) if len(cell) <= _LONGEST and not cell[-1:].isdigit() else None
    if not found:
        return cell, ""
    return cell[: found.end(1)], "" if found["offset"] else found["name"]


def parse_count(cell: str) -> datetime | None:
    """Return the moment of a spreadsheet's day number or of a Unix time; else `None`.

    Examples:
        >>> str(parse_count("45293.5"))
        '2024-01-02 12:00:00'
    """
    for pattern, start, step in _COUNTS:
        if pattern.fullmatch(cell):
            milliseconds = float(cell.replace(",", ".")) * (step / timedelta(milliseconds=1))
            return start + timedelta(milliseconds=round(milliseconds))
    return None


def _parse_iso(cell: str) -> datetime | None:
    # Python takes any character between date and time, even a digit of a Unix time.
    if (cell[4:5] == "-" and cell[10:11] in "T ") or cell[8:9] == "T":
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(cell)
    return None


def _parse_spelled(text: str, day_first: bool) -> datetime | None:
    time = _TIME.search(text)
    day = text[: time.start()] if time else text
    match = next(filter(None, (spelling.fullmatch(day) for spelling in _SPELLINGS)), None)
    if not match:
        return None
    fields = match.groupdict()
    if "first" in fields:
        order = ("day", "month") if day_first else ("month", "day")
        fields.update(zip(order, match.group("first", "second"), strict=True))
    if "quarter" in fields:
        fields["month"] = str(3 * int(fields["quarter"]) - 2)
    year, month = _full_year(fields["year"]), fields["month"] or "1"
    date = datetime(year, _MONTHS.get(month) or int(month), int(fields.get("day", 1)))
    return _at_time(date, time) if time else date


def _full_year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) > 2 else year + (2000 if year < 69 else 1900)  # as POSIX has it


def _at_time(date: datetime, time: re.Match[str]) -> datetime:
    hour = int(time["hour"])
    if time["half"] and hour <= 12:
        hour = hour % 12 + (12 if time["half"] == "pm" else 0)
    zone = "Z" if time["zone"] else ""
    if time["sign"]:
        zone = f"{time['sign']}{time['hours']:0>2}:{time['minutes'] or '00'}"
    clock = f"{hour:02}:{time['minute']}:{time['second'] or '00'}{zone}"
    return datetime.fromisoformat(f"{date.date()}T{clock}")
