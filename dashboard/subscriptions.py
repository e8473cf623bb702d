"""The two kinds of subscription, as the API and the pages handle them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import django_filters as filters
from django.db.models import prefetch_related_objects

from dashboard.access.permissions import AnyRequest
from dashboard.access.visibility import scope_for
from dashboard.jobs.tasks import schedule_maintenance
from dashboard.notify.models import AlertRule, ScheduledReport, Status
from dashboard.notify.rows import ReportRow, RuleRow, report_row, rule_row
from dashboard.notify.serializers import ReportSerializer, RuleSerializer, SubscriptionSerializer
from dashboard.queries.filters import Filters, one_of, yes_or_no


class SubscriptionFilters(Filters):
    cluster = filters.CharFilter("cluster__name")
    enabled = yes_or_no()

    searched = ("name", "recipients", "namespaces")
    columns = {"id": "pk", "name": "name", "cluster": "cluster__name", "enabled": "enabled"}


class DeliveryFilters(Filters):
    recipient = filters.CharFilter(lookup_expr="iexact")
    status = one_of(Status)

    searched = ("recipient", "shown_subject", "error")
    default_order = ("-message_id",)
    columns = {"due_at": "message__due_at"} | {name: name for name in ("recipient", "status", "attempts", "sent_at")}


@dataclass(frozen=True)
class SubscriptionKind:
    noun: str
    model: type[ScheduledReport | AlertRule]
    changes: type[SubscriptionSerializer]
    row_type: Any
    rows: Callable[[AnyRequest, Any], Sequence[Any]]
    sending: str

    def save(
        self, request: AnyRequest, stored: ScheduledReport | AlertRule, given: dict[str, Any], *, strict: bool
    ) -> list[str]:
        left_out = self.changes.apply(request, stored, given, strict=strict)
        schedule_maintenance(stored.cluster)
        return left_out


def _rule_rows(request: AnyRequest, rules: Iterable[AlertRule]) -> list[RuleRow]:
    prefetch_related_objects(listed := list(rules), "alerts")
    return [rule_row(rule, scope_for(request, rule.cluster)) for rule in listed]


REPORTS = SubscriptionKind(
    "report", ScheduledReport, ReportSerializer, ReportRow, lambda _, stored: [*map(report_row, stored)], "Send it now"
)
ALERTS = SubscriptionKind("alert", AlertRule, RuleSerializer, RuleRow, _rule_rows, "Send a test")
