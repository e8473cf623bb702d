"""The settings that take more than one line to work out."""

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
from dashboard.config.variables import secret, text, url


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
    own = config.get("OPTIONS", {})
    if "sqlite" in config["ENGINE"]:
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 60, "init_command": pragmas}
    else:
        # A failover leaves connections that neither answer nor close.
        options = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000}
        # A process that freezes in mid-transaction would keep its locks for hours. Of two values, the later counts.
        # Compiling a query over a long history takes longer than running it.
        ours = "-c idle_in_transaction_session_timeout=2min -c jit=off"
        own["options"] = f"{ours} {own.get('options') or text('PGOPTIONS')}"
    return config | {"OPTIONS": options | own, "CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}
