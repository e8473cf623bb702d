"""A real OpenID Connect provider, Glewlwyd, and nginx to put TLS in front of it and of headroom."""

import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import requests
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tests.support.servers import eventually, free_port, process, program

CLIENT, CLIENT_SECRET, PASSWORD = "headroom", "the-clients-own-secret", "a-password-at-the-provider"
_MODULES = Path("/usr/lib/glewlwyd")
_SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")


def listens(port):
    return eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, f"port {port}")


@contextmanager
def tls_proxy(ports):
    """Each of `ports` leads to its value, as through an ingress. Gives the path of the certificate."""
    with tempfile.TemporaryDirectory() as folder:
        names = ["-subj", "/CN=proxy", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
        command = [program("openssl", "openssl"), "req", "-x509", *key, *names, "-out", "certificate.pem"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        servers = "".join(
            f"server {{ listen 127.0.0.1:{outer} ssl; location / {{ proxy_pass http://127.0.0.1:{inner}; }} }}"
            for outer, inner in ports.items()
        )
        # It connects from 127.0.0.2, since gunicorn believes whatever 127.0.0.1 forwards, and an ingress is elsewhere.
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; events {{}}
            http {{
                access_log off; {paths} ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                proxy_bind 127.0.0.2; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;
                {servers}
            }}""")
        command = [program("nginx", "nginx-light"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with process(command, f"{folder}/log", signal.SIGTERM):
            listens(next(iter(ports)))
            yield f"{folder}/certificate.pem"


class Provider:
    def __init__(self, url, certificate):
        self.api, self.issuer, self.certificate = f"{url}/api", f"{url}/api/oidc", certificate
        self.key = rsa.generate_private_key(65537, 2048)
        self._admin, self._people = self._session("admin", "password"), set()

    def _session(self, username, password):
        session = requests.Session()
        session.trust_env, session.verify = False, self.certificate
        session.post(f"{self.api}/auth/", json={"username": username, "password": password}).raise_for_status()
        return session

    def _set(self, method, path, **fields):
        reply = self._admin.request(method, f"{self.api}/{path}", json=fields or None)
        assert reply.ok, reply.text
        return reply

    def set_up(self):
        users = self._set("GET", "mod/user/database").json()
        users["parameters"]["data-format"]["groups"] = {"multiple": True, "read": True, "write": True}
        self._set("PUT", "mod/user/database", **users)
        self._set("PUT", "mod/user/database/reset/")
        groups = {"name": "groups", "user-property": "groups", "type": "string", "mandatory": True}
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
            "cert": self.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
            "jwks-show": True,
            "access-token-duration": 600,
            "auth-type-code-enabled": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "name-claim": "mandatory",
            "claims": [groups],
        }
        self._set("POST", "mod/plugin/", module="oidc", name="oidc", display_name="oidc", parameters=parameters)
        client = {"client_id": CLIENT, "name": CLIENT, "confidential": True, "password": CLIENT_SECRET, "scope": []}
        self._client = client | {"authorization_type": ["code"], "token_endpoint_auth_method": ["client_secret_basic"]}
        self._set("POST", "client/", **self._client)

    def allow(self, site, **changes):
        self._set("PUT", f"client/{CLIENT}", **self._client | changes, redirect_uri=[f"{site}/oidc/callback/"])

    def approve(self, url, username, groups, name=None):
        """Logs this person in at the provider's page `url`. Returns where the provider sends the browser next."""
        person = {"username": username, "name": name or username, "groups": groups, "scope": ["openid", "g_profile"]}
        if username in self._people:
            self._set("PUT", f"user/{username}", **person)
        else:
            self._set("POST", "user/", **person, password=PASSWORD)
        self._people.add(username)
        with self._session(username, PASSWORD) as session:
            session.put(f"{self.api}/auth/grant/{CLIENT}", json={"scope": "openid"}).raise_for_status()
            return session.get(f"{url}&g_continue", allow_redirects=False).headers["Location"]


@contextmanager
def provider():
    inner, outer, server = free_port(), free_port(), program("glewlwyd", "glewlwyd")
    url = f"https://127.0.0.1:{outer}"
    with tempfile.TemporaryDirectory() as folder, tls_proxy({outer: inner}) as certificate:
        with closing(sqlite3.connect(f"{folder}/data")) as database:
            database.executescript(f"BEGIN; {_SCHEMA.read_text()}; COMMIT;")
        Path(folder, "login.html").write_text("Log in")
        settings = {
            "PORT": str(inner),
            "BIND_ADDRESS": "127.0.0.1",
            "EXTERNAL_URL": url,
            "API_PREFIX": "api",
            "LOGIN_URL": "login.html",
            "STATIC_FILES_PATH": folder,
            "STATIC_FILES_MIME_TYPES": '[{"extension": ".html", "mime_type": "text/html"}]',
            "LOG_MODE": "console",
            "HASH_ALGORITHM": "SHA512",
            "DATABASE_TYPE": "sqlite3",
            "DATABASE_SQLITE3_PATH": f"{folder}/data",
            "USER_MIDDLEWARE_MODULE_PATH": folder,
            "AUTH_SCHEME_MODULE_PATH": str(_MODULES / "scheme"),
        } | {f"{kind.upper()}_MODULE_PATH": str(_MODULES / kind) for kind in ("user", "client", "plugin")}
        env = os.environ | {f"GLWD_{name}": value for name, value in settings.items()}
        with process([server, "--env-variables"], f"{folder}/log", env=env):
            listens(inner)
            running = Provider(url, certificate)
            running.set_up()
            yield running
