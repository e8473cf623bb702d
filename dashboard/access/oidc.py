"""Single sign-on: the authorization code flow with PKCE, ending in a user whose roles follow the groups."""

import secrets
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest
from django.urls import reverse
from jwt.utils import base64url_encode

from capacity.errors import quoted
from dashboard.access.models import Identity
from dashboard.access.provider import Provider, SignOnError, call, discover, oidc, verified_claims
from dashboard.access.roles import Role
from dashboard.access.users import set_roles

PREFIX, EVERYBODY = "oidc:", "*"
LOGINS_AT_ONCE = 10  # Of one browser, such as when it restores its tabs.


def begin(request: HttpRequest, then: str) -> str:
    """The provider's page to send the browser to."""
    provider = discover()
    state, nonce, verifier = (secrets.token_urlsafe(48) for _ in range(3))
    begun = [*request.session.get("sign_on", {}).items(), (state, [nonce, verifier, then])]
    request.session["sign_on"] = dict(begun[-LOGINS_AT_ONCE:])
    if not request.user.is_authenticated:  # Anybody can make these, so they must not pile up.
        request.session.set_expiry(3600)
    groups = " groups" if "groups" in provider.scopes_supported else ""  # Some providers refuse an unknown scope.
    query = {
        "response_type": "code",
        "client_id": oidc().client_id,
        "redirect_uri": _callback(request),
        "scope": oidc().scopes or f"openid profile email{groups}",
        "state": state,
        "nonce": nonce,
        "code_challenge": base64url_encode(sha256(verifier.encode()).digest()).decode(),
        "code_challenge_method": "S256",
    }
    page = provider.authorization_endpoint
    return f"{page}{'&' if '?' in page else '?'}{urlencode(query, quote_via=quote)}"


def finish(request: HttpRequest) -> tuple[User, str]:
    """The user that the provider vouches for, and the page that was asked for."""
    begun = request.session.get("sign_on", {})
    if (attempt := begun.pop(request.GET.get("state"), None)) is None:
        raise SignOnError("This login was not begun in this browser, or is used up.")
    request.session["sign_on"] = begun
    if "code" not in request.GET:
        raise SignOnError(f"The provider refused the login: {quoted(request.GET.get('error', ''))}.")
    (nonce, verifier, then), provider = attempt, discover()
    tokens = _redeem(provider, code=request.GET["code"], code_verifier=verifier, redirect_uri=_callback(request))
    claims = verified_claims(provider, tokens.get("id_token"), nonce)
    if _groups_in(claims) is None and provider.userinfo_endpoint:
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        more = call("userinfo endpoint", "GET", provider.userinfo_endpoint, headers=bearer)
        if more.get("sub") != claims["sub"]:
            raise SignOnError("The provider's userinfo is about somebody else.")
        claims = more | claims
    return _user_for(claims), then


def _callback(request: HttpRequest) -> str:
    path = reverse("oidc-callback")
    return settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path)


def _redeem(provider: Provider, **grant: object) -> dict[str, Any]:
    client, secret, basic = oidc().client_id, oidc().client_secret, None
    if secret and "client_secret_basic" in provider.token_endpoint_auth_methods_supported:
        basic = quote(client, safe=""), quote(secret, safe="")
    else:
        grant |= {"client_id": client, "client_secret": secret or None}
    form = grant | {"grant_type": "authorization_code"}
    return call("token endpoint", "POST", provider.token_endpoint, data=form, auth=basic, allow_redirects=False)


def _groups_in(claims: Mapping[str, Any]) -> list[str] | None:
    """The claim's name may be a URL, with dots of its own, or a path such as `realm_access.roles`."""
    name = oidc().groups_claim
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    if isinstance(found, list):
        return [group for group in found if isinstance(group, str)]
    return [found] if isinstance(found, str) else None


def _user_for(claims: Mapping[str, Any]) -> User:
    groups = _groups_in(claims)
    roles = [role for group in (EVERYBODY, *(groups or ())) for role in oidc().group_roles.get(group, ())]
    user = _with_roles(claims, roles)
    if user is None or not roles:
        claim = quoted(oidc().groups_claim)
        why = f"the provider sent no {claim} claim" if groups is None else "none of your groups has one"
        raise SignOnError(f"You have no role in headroom: {why}. An admin can map groups in HEADROOM_GROUP_ROLES.")
    if not user.is_active:
        raise SignOnError("This account is disabled.")
    return user


@transaction.atomic
def _with_roles(claims: Mapping[str, Any], roles: list[Role]) -> User | None:
    """Somebody who has lost every role loses it here too, and with it the use of old tokens and sessions."""
    who = {"issuer": claims["iss"], "subject": claims["sub"]}
    if identity := Identity.objects.filter(**who).first():
        set_roles(identity.user, roles)
        return identity.user
    if not roles:
        return None
    called = str(claims.get("preferred_username") or claims.get("email") or claims.get("name") or claims["sub"])
    name = User.normalize_username(PREFIX + "".join(filter(str.isprintable, called)))[:140]
    if User.objects.filter(username=name).exists():
        name += f"-{secrets.token_hex(3)}"
    user = Identity.objects.create(user=User.objects.create_user(name), **who).user
    set_roles(user, roles)
    return user
