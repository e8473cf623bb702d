"""A schedule as a form's fields: daily, weekly or monthly at a time of day, or else a cron line."""

import calendar
import re
from collections.abc import Mapping
from typing import Any

from capacity.errors import FieldError, quoted

CHOICES = {
    "everies": {"day": "Daily", "week": "Weekly", "month": "Monthly", "cron": "By a cron line"},
    "weekdays": {str((day + 1) % 7): name for day, name in enumerate(calendar.day_name)} | {"1-5": "Monday to Friday"},
    "days": {str(day): f"Day {day}" for day in range(1, 29)} | {"L": "The last day"},  # Every month has these.
}


def to_fields(cron: str) -> dict[str, str]:
    fields = {"every": "cron", "schedule": cron, "time": "08:00", "weekday": "1", "day": "1"}
    minute, hour, day, month, weekday = cron.split()
    if not (minute.isdigit() and hour.isdigit() and month == "*"):
        return fields
    fields["time"] = f"{int(hour):02}:{int(minute):02}"
    if day == weekday == "*":
        return fields | {"every": "day"}
    if day == "*" and weekday in CHOICES["weekdays"]:
        return fields | {"every": "week", "weekday": weekday}
    return fields | ({"every": "month", "day": day} if weekday == "*" and day in CHOICES["days"] else {})


def from_fields(form: Mapping[str, Any]) -> str:
    days = {"day": "* * *", "week": f"* * {form.get('weekday', '1')}", "month": f"{form.get('day', '1')} * *"}
    if (every := form.get("every")) not in days:
        return str(form.get("schedule", ""))
    if not (time := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", given := form.get("time", "").strip())):
        raise FieldError("time", f"{quoted(given)} is not a time of day such as 08:00")
    return f"{int(time[2])} {int(time[1])} {days[every]}"
