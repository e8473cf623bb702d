"""What the OIDC provider says of itself, and whether an ID token is really its own."""

from typing import Any

import jwt
import msgspec
import requests
from django.conf import settings

from capacity.errors import InputError, quoted
from dashboard.access.environment import OidcSettings

SECONDS_TO_ANSWER, CLOCK_SKEW_SECONDS = 10, 60
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


class SignOnError(InputError):
    """Its message is shown and logged, so it never holds a token, a code or the client's secret."""


class ProviderError(SignOnError):
    """The provider is away, or it and headroom are set up differently."""


class Provider(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


def oidc() -> OidcSettings:
    assert settings.OIDC is not None
    return settings.OIDC


def call(what: str, method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        reply = requests.request(method, url, timeout=SECONDS_TO_ANSWER, verify=oidc().ca_file or True, **options)
    except requests.exceptions.SSLError:
        raise ProviderError(f"The certificate of its {what} is not trusted; see HEADROOM_OIDC_CA_FILE.") from None
    except OSError:
        raise ProviderError(f"The provider's {what} does not answer.") from None
    try:
        body = msgspec.json.decode(reply.content, type=dict[str, Any])
    except ValueError:
        body = {}
    if reply.status_code != 200 or not body:
        code = f", {quoted(body['error'])}" if "error" in body else "" if body else ", and no JSON"
        raise ProviderError(f"The provider's {what} answered with status {reply.status_code}{code}.")
    return body


def discover() -> Provider:
    """Asked at each login, so that headroom starts while the provider is down, and rotated keys just work."""
    issuer = oidc().issuer.rstrip("/")
    try:
        found = msgspec.convert(call("discovery page", "GET", f"{issuer}/.well-known/openid-configuration"), Provider)
    except msgspec.ValidationError as error:
        raise ProviderError(f"The provider's discovery page is not OpenID Connect's: {error}.") from None
    if found.issuer.rstrip("/") != issuer:
        raise ProviderError(f"The provider calls itself {quoted(found.issuer, 200)}; check HEADROOM_OIDC_ISSUER.")
    return found


def verified_claims(provider: Provider, id_token: object, nonce: str) -> dict[str, Any]:
    client, token = oidc().client_id, id_token if isinstance(id_token, str) else ""
    try:
        named = jwt.get_unverified_header(token).get("kid")
        keys = jwt.PyJWKSet.from_dict(call("list of keys", "GET", provider.jwks_uri)).keys
        if not (key := next((k for k in keys if k.public_key_use != "enc" and named in (None, k.key_id)), None)):
            raise jwt.InvalidKeyError("The provider does not list its key")
        required: Any = {"require": ["exp", "iat", "sub"]}
        claims = jwt.decode(
            token, key.key, ALGORITHMS, required, audience=client, issuer=provider.issuer, leeway=CLOCK_SKEW_SECONDS
        )
    except (jwt.PyJWTError, TypeError) as error:  # The latter for an algorithm that does not go with the key.
        raise SignOnError(f"The ID token was refused: {str(error).rstrip('.')}.") from None
    if claims.get("nonce") != nonce or claims.get("azp", client) != client:
        raise SignOnError("The ID token was refused: it belongs to another login.")
    return claims
