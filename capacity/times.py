import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from capacity.errors import FieldError, quoted

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_CLOCK_SKEW = timedelta(minutes=5)
_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def parse_time(field: str, text: str, now: datetime) -> datetime:
    """ISO 8601 (UTC unless it has an offset), a date, `now`, or so long before `now`, such as `7d`."""
    given = text.strip()
    try:
        if given == "now":
            return now
        if ago := re.fullmatch(r"-?(\d{1,6})([smhdw])", given, re.ASCII):
            moment = now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            # In a URL, the + of an offset arrives as a space.
            moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", given.upper()))
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise FieldError(field, f"{quoted(text)} is not a time; write 2026-01-31T09:00:00Z, 2026-01-31 or 7d") from None
    if not _EARLIEST <= moment < _LATEST:
        raise FieldError(field, f"{quoted(text)} is out of range")
    return moment


def parse_past_time(field: str, text: str, now: datetime) -> datetime:
    """For dating a dump. One dated in the future would block every snapshot until then."""
    moment = parse_time(field, text, now)
    if moment > now + _CLOCK_SKEW:
        raise FieldError(field, f"{iso(moment)} is in the future")
    return moment


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    """Of those that are known. For the usual one or two, `min` takes three times as long."""
    first = None
    for time in times:
        if time and (first is None or time < first):
            first = time
    return first
