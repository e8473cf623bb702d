"""Sending what is queued. Any number of workers may try at once, and one that is killed loses nothing."""

import logging
import time
from contextlib import closing
from datetime import timedelta
from math import inf

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.history.versions import storable
from dashboard.notify import news, webhooks
from dashboard.notify.audience import NotAllowedError, view_of
from dashboard.notify.digest import write_digest
from dashboard.notify.failures import RefusedError, SendError
from dashboard.notify.leases import due, leased
from dashboard.notify.letters import Letter
from dashboard.notify.mailer import Mailer
from dashboard.notify.mime import as_email, subject_of
from dashboard.notify.models import WEBHOOK, Delivery, Report, Rule
from dashboard.notify.supply import Figures
from dashboard.notify.unsubscribe import unsubscribe_url

FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=10), timedelta(minutes=15)

log = logging.getLogger(__name__)


def deliver(deliveries: QuerySet[Delivery], seconds: float = inf) -> list[int]:
    """Try each that is due once, starting none after so many seconds. Returns the numbers of those tried."""
    deadline, tried = time.monotonic() + seconds, []
    with closing(Courier()) as courier:
        for pk, rule, recipient in list(due(deliveries).order_by("pk").values_list("pk", "message__rule", "recipient")):
            # An alert's end must not overtake its start, which is being retried.
            earlier = Delivery.objects.filter(message__rule=rule, recipient=recipient, pk__lt=pk).exclude(retry_at=None)
            if time.monotonic() > deadline or (rule and earlier.exists()):
                continue
            with leased(pk) as delivery:
                if delivery:
                    _attempt(delivery, courier)
                    tried.append(pk)
    return tried


def _attempt(delivery: Delivery, courier: "Courier") -> None:
    try:
        courier.send(delivery)
    except (SendError, NotAllowedError) as error:
        _record_failure(delivery, error)
    except Exception as error:  # One message that cannot be written must not hold up the others.
        log.exception("Cannot write the message of delivery %s", delivery.pk)
        _record_failure(delivery, SendError(f"internal error ({type(error).__name__}); see the log"))
    else:
        sent = {"status": "sent", "sent_at": timezone.now(), "retry_at": None, "error": ""}
        Delivery.objects.filter(pk=delivery.pk).update(**sent, subject=delivery.subject)
        courier.remember_figures(delivery)


def _record_failure(delivery: Delivery, error: Exception) -> None:
    now = timezone.now()
    is_final = isinstance(error, RefusedError | NotAllowedError) or now >= delivery.give_up_at
    pause = min(FIRST_PAUSE * 2 ** min(delivery.attempts - 1, 20), LONGEST_PAUSE)
    Delivery.objects.filter(pk=delivery.pk, status="queued").update(
        status="failed" if is_final else "queued",
        retry_at=None if is_final else now + pause,
        error=storable(str(error)),
        subject=delivery.subject,
    )


class Courier:
    """For one round of sending, in which a report is written once for all its recipients."""

    def __init__(self) -> None:
        self._mailer = Mailer(settings.MAIL)
        self._written: tuple[object, Letter, Figures | None] | None = None

    def send(self, delivery: Delivery) -> None:
        subscription, content = delivery.message.subscription, delivery.message.content
        if isinstance(subscription, Rule):
            self._send_alert(delivery, subscription, news.permitted_news(subscription, content))
            return
        key = delivery.message_id, view_of(subscription).in_view
        if self._written is None or self._written[0] != key:
            self._written = key, *write_digest(subscription, content)
        self._mail(delivery, self._written[1])

    def remember_figures(self, sent: Delivery) -> None:
        if sent.message.report_id and self._written and (figures := self._written[2]):
            Report.objects.filter(pk=sent.message.report_id).update(last_figures=storable(figures))

    def _send_alert(self, delivery: Delivery, rule: Rule, told: news.News) -> None:
        letter = news.as_letter(rule, told)
        if delivery.recipient != WEBHOOK:
            self._mail(delivery, letter)
            return
        delivery.subject = subject_of(letter)
        payload = news.as_slack(rule, told) if rule.webhook_format == "slack" else news.as_json(rule, told)
        webhooks.post(rule.webhook_url, delivery.identifier, payload)

    def _mail(self, delivery: Delivery, letter: Letter) -> None:
        delivery.subject, to = subject_of(letter), delivery.recipient
        email = as_email(letter, to, delivery.identifier, unsubscribe_url(delivery.message.subscription, to))
        self._mailer.send(to, delivery.identifier, email)

    def close(self) -> None:
        self._mailer.close()
