from django.conf import settings
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from knox.models import AuthToken
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from capacity.errors import FieldError
from dashboard.access.models import Grant


def anyone_has_a_password() -> bool:
    return User.objects.exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX).exclude(password="").exists()


def logins_are_on() -> bool:
    """They are off only where nobody else can connect, and nobody has asked for them by setting a password."""
    return not settings.IS_LOCAL or anyone_has_a_password()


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


def create_token(username: str) -> str:
    """Only a hash is stored. A new user has no password, and so does not turn logins on."""
    try:
        User(username=username).clean_fields(exclude=["password"])
    except ValidationError:
        raise FieldError("USER", "use 1 to 150 letters, digits and @ . + - _") from None
    if (user := User.objects.filter(username=username).first()) is None:
        user = User.objects.create_user(username)
        Grant.objects.create(user=user, admin=True)
    token: str = AuthToken.objects.create(user)[1]
    return token
