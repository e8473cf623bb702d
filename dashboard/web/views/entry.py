"""The pages that belong to no cluster."""

from typing import Any

from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from dashboard.access.logins import anyone_has_a_password, logins_are_on
from dashboard.access.visibility import visible_clusters


def home(request: HttpRequest) -> HttpResponse:
    clusters = visible_clusters(request)
    if first := clusters.filter(latest__isnull=False).first() or clusters.first():
        return redirect("overview", first.name)
    return render(request, "pages/no_cluster.html")


class Login(LoginView):
    template_name = "pages/login.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"possible": anyone_has_a_password(), "needed": logins_are_on()}


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    said = exception.args[0] if exception.args and isinstance(exception.args[0], str) else "There is no such page"
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": "There is no such route; /api/docs/ lists them"}, status=404)
    return render(request, "pages/problem.html", {"problem": said, "missing": True}, status=404)
