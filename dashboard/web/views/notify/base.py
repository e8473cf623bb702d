"""What the pages of reports and of alerts share. Unlike most, they work before a cluster's first snapshot."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db.models import Max, OuterRef, Subquery
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from capacity.errors import FieldError, InputError
from dashboard.access.rights import rights_of
from dashboard.access.visibility import visible_cluster
from dashboard.api.notify.kinds import DeliveryFilters, Kind
from dashboard.api.paging import page_of
from dashboard.history.moments import Moment, NoSnapshotError
from dashboard.notify.actions import send_now
from dashboard.notify.audience import NotAllowedError, subscription_of, subscriptions_of, view_of
from dashboard.notify.models import Delivery, Message
from dashboard.notify.rows import delivery_row
from dashboard.web.views.base import PAGE_SIZE, Context, Table, frame

LOG_PAGE_SIZE = 10
_DONE = {"saved": "Saved.", "sent": "Sent.", "tried": "Not all of it has gone out; the log below says why."}


def _context(request: HttpRequest, kind: Kind, cluster: str) -> Context:
    stored = visible_cluster(request, cluster)
    context = frame(request, stored, f"{kind.noun}s")
    with suppress(NoSnapshotError):
        context["moment"] = Moment.of(stored)
    is_admin = rights_of(request).admin
    context |= {"is_admin": is_admin, "noun": kind.noun, "has_server": bool(settings.MAIL.server)}
    context["lacks_url"] = not (settings.PUBLIC_URL or settings.IS_LOCAL)
    return context | {"mail_folder": settings.MAIL.folder if is_admin else ""}


def list_page(request: HttpRequest, kind: Kind, cluster: str) -> HttpResponse:
    """Each row has a subscription, when it last sent anything, and an error of its last message."""
    context, field = _context(request, kind, cluster), str(kind.model._meta.model_name)
    last = Message.objects.filter(**{field: OuterRef("pk")}).order_by("-pk")
    stored = subscriptions_of(request, kind.model).filter(cluster=context["cluster"]).order_by("name", "pk")
    stored = stored.annotate(last_message=Subquery(last.values("pk")[:1]), last_at=Max("messages__deliveries__sent_at"))
    try:
        page = page_of(stored, request.GET, PAGE_SIZE)
    except InputError as error:
        return render(request, "pages/problem.html", context | {"problem": error}, status=400)
    troubled = Delivery.objects.filter(
        message__in=[each.last_message for each in page], status__in=("queued", "failed")
    )
    errors = dict(troubled.exclude(error="").values_list("message", "error"))
    rows = [
        (row, each.last_at, errors.get(each.last_message))
        for row, each in zip(kind.rows(request, page), page, strict=True)
    ]
    csv = f"{reverse(f'api:{kind.noun}s')}?cluster={cluster}&format=csv"
    return render(request, f"notify/{kind.noun}s.html", context | {"table": Table(page, rows, "", csv, False)})


def find(request: HttpRequest, kind: Kind, cluster: str, pk: str) -> Any:
    stored = subscription_of(request, kind.model, pk)
    if stored.cluster.name != cluster:
        raise Http404(f"This {kind.noun} is of another cluster")
    return stored


def edit_page(
    request: HttpRequest,
    kind: Kind,
    cluster: str,
    pk: str,
    *,
    to_form: Callable[[Any], dict[str, Any]],
    from_form: Callable[[QueryDict], dict[str, Any]],
    extras: Callable[[Context], Context],
) -> HttpResponse:
    context = _context(request, kind, cluster)
    stored = find(request, kind, cluster, pk) if pk else kind.model(namespaces=request.GET.getlist("namespace"))
    lists = {name: ", ".join(getattr(stored, name)) for name in ("namespaces", "recipients", "unsubscribed")}
    context |= {"form": {"name": stored.name} | lists | to_form(stored), "done": _DONE.get(request.GET.get("done", ""))}
    try:
        if pk:
            context |= _details(request, kind, stored)
        if request.method == "POST":
            return _act(request, kind, stored, cluster, from_form)
    except InputError as error:
        context |= {"problem": error, "bad": error.field if isinstance(error, FieldError) else "", "done": None}
        if request.method == "POST" and "action" not in request.POST:
            context["form"] = request.POST.dict()
    status = 400 if "problem" in context else 200
    return render(request, f"notify/{kind.noun}.html", context | extras(context), status=status)


def _details(request: HttpRequest, kind: Kind, stored: Any) -> Context:
    page = page_of(DeliveryFilters({}, stored.log).rows(), request.GET, LOG_PAGE_SIZE)
    csv = f"{reverse(f'api:{kind.noun}-deliveries', args=[stored.pk])}?format=csv"
    details = {"row": kind.rows(request, [stored])[0], "table": Table(page, [*map(delivery_row, page)], "", csv, False)}
    try:
        view_of(stored)
    except NotAllowedError as error:
        details["blocked"] = error.problem
    return details


def _act(
    request: HttpRequest, kind: Kind, stored: Any, cluster: str, from_form: Callable[[QueryDict], dict[str, Any]]
) -> HttpResponse:
    action, done = request.POST.get("action") if stored.pk else None, "saved"
    if action == "delete":
        stored.delete()
        return redirect(f"{kind.noun}s", cluster)
    if action == "send":
        done = "sent" if all(delivery.status == "sent" for delivery in send_now(stored)) else "tried"
    elif action in ("pause", "resume"):
        kind.save(request, stored, {"enabled": action == "resume"})
    else:
        texts = ("name", "namespaces", "recipients", "unsubscribed")
        shared = {name: request.POST[name] for name in texts if name in request.POST}
        kind.save(request, stored, {"cluster": cluster} | shared | from_form(request.POST))
    return redirect(f"{reverse(kind.noun, args=[cluster, stored.pk])}?done={done}")
