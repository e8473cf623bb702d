from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.exceptions import DisallowedHost
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse

from dashboard.access.logins import logins_are_on

Handler = Callable[[HttpRequest], HttpResponseBase]


def probes(respond: Handler) -> Handler:
    """Ahead of the Host check and the login, since a kubelet calls the pod's address and has no password."""

    def handle(request: HttpRequest) -> HttpResponseBase:
        if request.path not in ("/healthz", "/readyz"):
            return respond(request)
        if request.path == "/readyz":
            try:
                with connection.cursor() as cursor:
                    cursor.execute("SELECT 1")
            except DatabaseError:
                return HttpResponse("the database does not answer\n", "text/plain", status=503)
        return HttpResponse("ok\n", "text/plain")

    return handle


def request_guard(respond: Handler) -> Handler:
    """With logins off, these checks are all that keeps other web sites from using a visitor's browser."""

    def handle(request: HttpRequest) -> HttpResponseBase:
        if request.path == "/metrics" and not settings.IS_LOCAL:  # Scraped at the pod's address, with a token.
            request.META["HTTP_HOST"] = "localhost"
        try:
            host = request.get_host()
        except DisallowedHost:
            return JsonResponse({"detail": "Host: not this server's name; set HEADROOM_URL to allow it"}, status=400)
        # Webmail may post an unsubscribe link from its own site. The link is the proof, and no cookie is read.
        is_harmless = request.method in ("GET", "HEAD", "OPTIONS") or request.path.startswith("/unsubscribe/")
        if not is_harmless and _is_cross_site(request, host):
            return JsonResponse({"detail": "Origin: other sites may not write here"}, status=403)
        if not request.headers.get("Authorization", "").isascii():  # The token check would crash on it.
            return JsonResponse({"detail": "Invalid token."}, status=401, headers={"WWW-Authenticate": "Bearer"})
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):  # Postgres cannot even compare it.
            return JsonResponse({"detail": "The URL holds a NUL character"}, status=400)
        return respond(request)

    return handle


def _is_cross_site(request: HttpRequest, host: str) -> bool:
    """Browsers send these headers and pages cannot forge them; curl sends neither."""
    if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        return True
    origin = request.headers.get("Origin")
    try:
        return origin is not None and origin != settings.PUBLIC_URL and urlsplit(origin).netloc != host
    except ValueError:
        return True


class LoginMiddleware(LoginRequiredMiddleware):
    """Guards every page. The API's views are exempt, and check for themselves."""

    def process_view(self, request: HttpRequest, view_func: Any, view_args: Any, view_kwargs: Any) -> Any:
        needed = getattr(view_func, "login_required", True) and logins_are_on()
        return super().process_view(request, view_func, view_args, view_kwargs) if needed else None
