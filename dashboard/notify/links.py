"""Links that work from outside the dashboard."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

from django.conf import settings
from django.urls import NoReverseMatch, reverse

from capacity.times import iso
from dashboard.notify.models import Subscription

DEFAULT_URL = "http://127.0.0.1:8000"


def site_of(subscription: Subscription) -> str:
    return settings.PUBLIC_URL or subscription.local_url or DEFAULT_URL


@dataclass(frozen=True)
class Links:
    """To the pages of a cluster, as it was `at` one snapshot."""

    site: str
    cluster: str
    at: datetime | None = None

    def to(self, route: str, *names: str, **parameters: str) -> str:
        try:
            path = reverse(route, args=[self.cluster, *names])
        except NoReverseMatch:  # A dump may hold a name that Kubernetes itself would refuse.
            return self.to("overview")
        query = urlencode(parameters | ({"at": iso(self.at)} if self.at else {}), safe=":")
        return f"{self.site}{path}?{query}" if query else self.site + path
