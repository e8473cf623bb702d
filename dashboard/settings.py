"""Every setting comes from the environment; docs/configuration.md lists them."""

from datetime import timedelta
from pathlib import Path

from capacity import site
from dashboard.config import server
from dashboard.config.access import read_limits, read_oidc_settings
from dashboard.config.mail import read_mail_settings
from dashboard.config.prometheus import check_prometheus_settings
from dashboard.config.site import read_site_settings
from dashboard.config.usage import read_usage_settings
from dashboard.config.variables import secret, text, url, whole_number

DATA_DIR = server.data_dir()
SECRET_KEY = server.secret_key(DATA_DIR)
DATABASES = {"default": server.database(DATA_DIR)}
REDIS_URL = url("REDIS_URL", ("redis", "rediss"), "redis://host:6379/0")
ADMIN_PASSWORD = secret("HEADROOM_ADMIN_PASSWORD")
OIDC = read_oidc_settings()
SSO_SESSION_LIFETIME = timedelta(hours=whole_number("HEADROOM_OIDC_SESSION_HOURS", 12, "hours", 720))
LIMITS = read_limits()

INTERVAL = timedelta(seconds=whole_number("HEADROOM_INTERVAL", 300, "seconds", 7 * 86_400))
LIVE_INTERVAL = timedelta(seconds=whole_number("HEADROOM_LIVE_INTERVAL", 16, "seconds", 7 * 86_400))
MOST_FOLLOWED_PODS = whole_number("HEADROOM_FOLLOWED_PODS", 150_000, "pods", 10**9)
KEEP_SNAPSHOTS = timedelta(days=whole_number("HEADROOM_KEEP_SNAPSHOTS_DAYS", 30, "days", 3650))
KEEP_RUNS = timedelta(days=whole_number("HEADROOM_KEEP_RUNS_DAYS", 90, "days", 3650))
KEEP_EVERY_POINT = timedelta(days=whole_number("HEADROOM_KEEP_POINTS_DAYS", 7, "days", 3650))
KEEP_HOURLY_POINTS = timedelta(days=whole_number("HEADROOM_KEEP_HOURLY_DAYS", 90, "days", 3650))
MAX_UPLOAD_BYTES = whole_number("HEADROOM_MAX_UPLOAD_MIB", 512, "MiB", 16_384) * 2**20
WHATIF_SECONDS = whole_number("HEADROOM_WHATIF_SECONDS", 5, "seconds", 3600)
CLUSTER_CACHE_BYTES = whole_number("HEADROOM_CLUSTER_CACHE_MIB", 160, "MiB", 2**20) * 2**20
USAGE = read_usage_settings()
MAIL = read_mail_settings(DATA_DIR)
STATIC_CLUSTERS = text("HEADROOM_CLUSTERS")
HEARTBEAT_FILE = text("HEADROOM_HEARTBEAT_FILE")
check_prometheus_settings()
site.configure(read_site_settings())

# `headroom serve` passes these two on to its processes. Under any other server the address is unknown: not local.
ONLY_DEMO = text("HEADROOM_SERVING_DEMO") == "1"
_bound_to = text("HEADROOM_SERVING_ON")

_public = server.public_url()
PUBLIC_URL = _public.geturl()
IS_LOCAL = server.is_loopback(_bound_to) and server.is_loopback(_public.hostname or "localhost")
if _public.hostname or IS_LOCAL:
    _hosts = filter(None, ("localhost", "127.0.0.1", "::1", _bound_to, _public.hostname))
    ALLOWED_HOSTS = [f"[{host}]" if ":" in host else host for host in _hosts]
else:
    ALLOWED_HOSTS = ["*"]  # Logins are on, and no link is ever built from the Host header for somebody else.
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _public.scheme == "https" else None
SECURE_HSTS_SECONDS = 180 * 86_400 if _public.scheme == "https" else 0
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "dashboard.web.views.auth.csrf_failure"
SESSION_ENGINE = "dashboard.access.sessions"
# Cookies are shared by every port of a host, and Django's default names by every Django site on it.
SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "headroom_session", "headroom_csrf"

INSTALLED_APPS = [
    "dashboard.access",
    "dashboard.history",
    "dashboard.jobs",
    "dashboard.notify",
    "dashboard.whatif",
    "dashboard.web",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "knox",
    "rest_framework",
]
MIDDLEWARE = [
    "dashboard.access.middleware.probes",
    "dashboard.access.middleware.request_guard",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "dashboard.access.middleware.LoginMiddleware",
    "dashboard.queries.askers.remember_asker",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "dashboard.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "home"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.templatetags.static", "dashboard.web.templatetags"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
            ],
        },
    }
]
# Files are served from the installed packages, so there is nothing to collect or build.
STATIC_URL = "/static/"
STATIC_ROOT: Path | None = None
WHITENOISE_USE_FINDERS = True
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "knox.auth.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["dashboard.access.logins.LoggedInIfNeeded"],
    "DEFAULT_THROTTLE_CLASSES": ["dashboard.access.ratelimit.Throttle"],
    "DEFAULT_RENDERER_CLASSES": ["dashboard.api.renderers.JsonRenderer"],
    "DEFAULT_PARSER_CLASSES": ["dashboard.api.parsers.JsonParser"],
    "DEFAULT_PAGINATION_CLASS": "dashboard.api.paging.Pages",
    "DEFAULT_SCHEMA_CLASS": "dashboard.api.openapi.Operations",
    "EXCEPTION_HANDLER": "dashboard.api.errors.as_json",
}
REST_KNOX = {"AUTH_HEADER_PREFIX": "Bearer", "TOKEN_TTL": None}
SPECTACULAR_SETTINGS = {
    "TITLE": "headroom",
    "DESCRIPTION": "What is free in a Kubernetes GPU cluster, who holds the rest, and why pods are pending.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": REST_FRAMEWORK["DEFAULT_PERMISSION_CLASSES"],
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": ["dashboard.api.schema.add_row_schemas"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {message}", "style": "{"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "dashboard": {"level": "INFO"},
        "django": {"handlers": [], "level": "ERROR"},
        "urllib3": {"level": "ERROR"},
    },
}
