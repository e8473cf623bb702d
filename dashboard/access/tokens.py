"""API tokens. Only a hash and the first characters are stored, and a token has its user's present rights."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from knox.models import AuthToken

from capacity.errors import FieldError
from dashboard.access.roles import ADMIN, Role
from dashboard.access.users import add_user, check_username, roles_of

SHORTEST_START = 6


def issue_token(user: User, lifetime: timedelta | None = None) -> str:
    token: str = AuthToken.objects.create(user, lifetime)[1]
    return token


@transaction.atomic
def create_token(username: str, roles: Collection[Role] = ()) -> str:
    """A new user has no password, and so does not turn logins on."""
    check_username(username)
    user = User.objects.filter(username=User.normalize_username(username)).first()
    if user and roles and {*roles} != {*roles_of(user)}:
        raise FieldError("--role", f"{username} exists, with other roles; `headroom user add` changes them")
    return issue_token(user or add_user(username, roles or [ADMIN]))


def live_tokens() -> QuerySet[Any]:
    tokens: QuerySet[Any] = AuthToken.objects.exclude(expiry__lte=timezone.now())
    return tokens.select_related("user").order_by("user__username", "created")


def revoke_token(start: str, among: QuerySet[Any]) -> Any:
    """`start` may be a whole token that has leaked, so no message quotes it."""
    if len(start) < SHORTEST_START or not (start.isascii() and start.isalnum()):
        raise FieldError("START", f"give at least the first {SHORTEST_START} characters of the token")
    found = [token for token in among if token.token_key.startswith(start) or start.startswith(token.token_key)]
    if len(found) != 1:
        raise FieldError("START", "several tokens start so; give more of it" if found else "no token starts so")
    found[0].delete()
    return found[0]
