"""What a person can ask of a subscription, and wait for."""

import time
from base64 import b64encode

from django.db import transaction
from django.utils import timezone
from msgspec import Struct

from capacity.errors import FieldError
from dashboard.access import ratelimit
from dashboard.access.permissions import AnyRequest
from dashboard.notify.alerts.evaluation import queue_test
from dashboard.notify.delivery.content import as_html, as_text
from dashboard.notify.delivery.mime import subject_of
from dashboard.notify.delivery.outbox import queue_report
from dashboard.notify.delivery.sender import deliver
from dashboard.notify.models import AlertRule, ScheduledReport
from dashboard.notify.permissions import log_of, subscription_scope
from dashboard.notify.reports.digest import write_digest
from dashboard.notify.rows import DeliveryRow, delivery_row
from dashboard.queries.large_reads import reading_place

PATIENCE_SECONDS = 15


class Preview(Struct):
    """The email as it would be sent now, with its chart in a `data:` URL. It has no unsubscribe link."""

    subject: str
    html: str
    text: str
    csv: str | None


def preview_of(report: ScheduledReport) -> Preview:
    with reading_place():
        content, _ = write_digest(report, report.last_figures)
    picture = f"data:image/png;base64,{b64encode(content.picture.png).decode()}" if content.picture else ""
    csv = content.csv[1] if content.csv else None
    return Preview(subject_of(content), as_html(content, picture, ""), as_text(content, ""), csv)


def send_now(request: AnyRequest, subscription: ScheduledReport | AlertRule) -> list[DeliveryRow]:
    """A report, even a paused one; or a rule's test. What is slow or fails is left to the cluster's job."""
    subscription_scope(subscription)
    with transaction.atomic():  # What is over the limit is neither queued nor counted.
        now = timezone.now()
        queued = queue_test(subscription) if isinstance(subscription, AlertRule) else queue_report(subscription, now)
        if not queued.exists():
            raise FieldError("recipients", "everybody has unsubscribed")
        ratelimit.count("send", str(request.user.pk), queued.count())
    deadline = time.monotonic() + PATIENCE_SECONDS
    deliver(queued, PATIENCE_SECONDS)
    while queued.filter(leased_until__gt=timezone.now()).exists() and time.monotonic() < deadline:
        time.sleep(0.1)  # The job has taken some of them.
    return [*map(delivery_row, log_of(request, subscription).filter(pk__in=queued).order_by("pk"))]
