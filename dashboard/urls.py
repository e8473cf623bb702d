from csp.decorators import csp_update
from django.contrib.auth.views import LogoutView
from django.urls import include, path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView

from dashboard.web.views import account, entry

# Swagger UI styles its elements inline.
docs = csp_update({"style-src": ["'self'", "'unsafe-inline'"]})(SpectacularSwaggerSplitView.as_view(url_name="schema"))

urlpatterns = [
    path("api/v1/", include("dashboard.api.urls")),
    path("api/schema/", SpectacularAPIView.as_view(), name="schema"),
    path("api/docs/", docs, name="docs"),
    path("login/", entry.Login.as_view(), name="login"),
    path("oidc/", entry.begin_sign_on, name="oidc"),
    path("oidc/callback/", entry.finish_sign_on, name="oidc-callback"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("account/", account.account, name="account"),
    path("", include("dashboard.web.urls")),
]

handler403 = "dashboard.web.views.entry.forbidden"
handler404 = "dashboard.web.views.entry.not_found"
