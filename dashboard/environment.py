"""Settings from the environment. A bad one stops start-up with a message that names it."""

import ipaddress
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import environ
import platformdirs

from capacity.errors import FieldError, quoted


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def secret(name: str) -> str:
    """From NAME, or from the file that NAME_FILE names."""
    if not (path := text(f"{name}_FILE")):
        return os.environ.get(name, "")
    if os.environ.get(name):
        raise FieldError(name, f"set this or {name}_FILE, not both")
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise FieldError(f"{name}_FILE", f"cannot read {path}: {getattr(error, 'strerror', 'not UTF-8')}") from None


def whole_number(name: str, default: int, unit: str, most: int) -> int:
    given = text(name) or str(default)
    if not (given.isascii() and given.isdigit() and len(given) < 12 and 1 <= int(given) <= most):
        raise FieldError(name, f"{quoted(given)} is not a whole number of {unit} from 1 to {most:,}")
    return int(given)


def url(name: str, schemes: tuple[str, ...], example: str) -> str:
    """The message never quotes the value, which may hold a password."""
    given = secret(name).strip()
    try:
        parts = urlsplit(given)
        is_good = parts.scheme in schemes and parts.port != 0 and bool(parts.hostname or parts.path)
    except ValueError:
        is_good = False
    if given and not is_good:
        raise FieldError(name, f"not a URL such as {example}")
    return given


def public_url() -> SplitResult:
    parts = urlsplit(url("HEADROOM_URL", ("http", "https"), "https://headroom.example.com").rstrip("/"))
    if parts.path:
        raise FieldError("HEADROOM_URL", "headroom is served at the root of its host; leave out the path")
    return parts


def host_and_port(name: str, bind: str) -> tuple[str, int]:
    host, _, port = bind.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65_536):
        raise FieldError(name, f"{quoted(bind)} is not an address and a port, such as 127.0.0.1:8000")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def data_dir() -> Path:
    path = Path(text("HEADROOM_DATA_DIR") or platformdirs.user_data_dir("headroom")).expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FieldError("HEADROOM_DATA_DIR", f"cannot make the folder {path}: {error.strerror}") from None
    return path


def secret_key(folder: Path) -> str:
    if key := secret("HEADROOM_SECRET_KEY"):
        return key
    path = folder / "secret-key"
    try:
        if not path.exists():
            # Linked into place whole, so that processes starting together all read the same key.
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.link(draft.name, path)
        return path.read_text()
    except OSError as error:
        raise FieldError("HEADROOM_DATA_DIR", f"cannot keep a secret key in {folder}: {error.strerror}") from None


def database(folder: Path) -> dict[str, Any]:
    given = url("DATABASE_URL", ("postgres", "postgresql", "sqlite"), "postgres://user:password@host:5432/headroom")
    config: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "headroom.sqlite3")}
    if given:
        config = environ.Env.db_url_config(given)
    if not config["NAME"]:
        raise FieldError("DATABASE_URL", "names no database; end it with /headroom, for example")
    if "sqlite" in config["ENGINE"]:
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 60, "init_command": pragmas}
    else:
        options = {"connect_timeout": 10}
    return config | {"OPTIONS": options | config.get("OPTIONS", {}), "CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}
