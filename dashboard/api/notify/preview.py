from rest_framework.request import Request
from rest_framework.response import Response

from dashboard.api.base import View
from dashboard.api.formats import JsonRenderer
from dashboard.api.notify.kinds import REPORTS
from dashboard.api.notify.subscriptions import NUMBER, described
from dashboard.api.schema import ref, replies
from dashboard.notify.actions import Preview, preview_of
from dashboard.notify.audience import subscription_of
from dashboard.notify.models import Report


class ReportPreview(View):
    renderer_classes = (JsonRenderer,)

    @described(REPORTS, "preview_{}", "The email, without sending it", replies(ref(Preview)), NUMBER)
    def get(self, request: Request, pk: str) -> Response:
        return Response(preview_of(subscription_of(request, Report, pk)))
