import re
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

from csp.decorators import csp_replace
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils import timezone
from django.views.decorators.clickjacking import xframe_options_sameorigin

from capacity.errors import InputError
from dashboard.access.visibility import visible_cluster
from dashboard.notify.actions import preview_of
from dashboard.notify.schedules import Schedule, checked_cron, checked_zone, zone_names
from dashboard.status_codes import status_of
from dashboard.subscriptions import REPORTS
from dashboard.web.views.base import Context
from dashboard.web.views.notify import schedules
from dashboard.web.views.notify.base import edit_page, find, list_page


def reports(request: HttpRequest, cluster: str) -> HttpResponse:
    return list_page(request, REPORTS, cluster)


def report(request: HttpRequest, cluster: str, pk: str = "") -> HttpResponse:
    return edit_page(
        request,
        REPORTS,
        cluster,
        pk,
        to_form=lambda stored: schedules.to_fields(stored.schedule) | {"timezone": stored.timezone},
        from_form=lambda form: {"schedule": schedules.from_fields(form), "timezone": form.get("timezone") or "UTC"},
        extras=lambda context: {"zones": zone_names().values(), **schedules.CHOICES, **_upcoming(context["form"])},
    )


def times(request: HttpRequest, cluster: str) -> HttpResponse:
    """The part of the form that follows its schedule as it is typed."""
    visible_cluster(request, cluster)
    return render(request, "notify/times.html", _upcoming(request.GET))


def _upcoming(form: Mapping[str, Any]) -> Context:
    now = timezone.now()
    try:
        schedule = Schedule(checked_cron(schedules.from_fields(form), now), checked_zone(form.get("timezone") or "UTC"))
    except InputError as error:
        return {"unclear": error}
    return {"upcoming": [time.astimezone(ZoneInfo(schedule.zone)) for time in schedule.upcoming(now)]}


# An email has only inline styles. Scripts stay forbidden.
@csp_replace(  # type: ignore[untyped-decorator]
    {"default-src": ["'none'"], "style-src": ["'unsafe-inline'"], "img-src": ["data:"], "frame-ancestors": ["'self'"]}
)
@xframe_options_sameorigin
def preview(request: HttpRequest, cluster: str, pk: str) -> HttpResponse:
    try:
        shown = preview_of(find(request, REPORTS, cluster, pk))
    except InputError as error:
        return HttpResponse(str(error), "text/plain; charset=utf-8", status=status_of(error))
    if "text" in request.GET:
        return HttpResponse(f"Subject: {shown.subject}\n\n{shown.text}", "text/plain; charset=utf-8")
    # As a mail client shows it: under its subject, and with links that leave the frame.
    head, body, rest = re.split(r"(<body[^>]*>)", shown.html, maxsplit=1)
    envelope = render_to_string("notify/envelope.html", {"subject": shown.subject})
    return HttpResponse(head + body + envelope + rest.replace("<a ", '<a target="_top" '))
