from django.conf import settings
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import User
from rest_framework.permissions import BasePermission
from rest_framework.request import Request


def anyone_has_a_password() -> bool:
    return User.objects.exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX).exclude(password="").exists()


def anyone_can_log_in() -> bool:
    return settings.OIDC is not None or anyone_has_a_password()


def logins_are_on() -> bool:
    """They are off only where nobody else can connect, and nobody has asked for them."""
    return not settings.IS_LOCAL or anyone_can_log_in()


class LoggedInIfNeeded(BasePermission):
    def has_permission(self, request: Request, view: object) -> bool:
        return request.user.is_authenticated or not logins_are_on()


def ensure_admin() -> None:
    if settings.ADMIN_PASSWORD:
        admin, _ = User.objects.get_or_create(username="admin", defaults={"is_staff": True, "is_superuser": True})
        if not admin.check_password(settings.ADMIN_PASSWORD):  # Setting it again would end the admin's sessions.
            admin.set_password(settings.ADMIN_PASSWORD)
            admin.is_staff = admin.is_superuser = True
            admin.save()
