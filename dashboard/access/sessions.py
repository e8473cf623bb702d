"""Sessions, stored under a hash of their cookie, so that a copy of the database logs nobody in."""

from hashlib import sha256
from typing import Any

from django.contrib.sessions.backends import db
from django.utils import timezone


def _hashed(key: str | None) -> str:
    return sha256((key or "").encode()).hexdigest()[:40]  # The width of Django's column.


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        stored = self.model.objects.filter(pk=_hashed(self.session_key), expire_date__gt=timezone.now()).first()
        if stored is None:
            self._session_key = None
        return self.decode(stored.session_data) if stored else {}

    def exists(self, session_key: str | None) -> bool:
        return super().exists(_hashed(session_key))

    def create(self) -> None:
        self.clear_expired()
        super().create()

    def create_model_instance(self, data: dict[str, Any]) -> Any:
        stored = super().create_model_instance(data)
        stored.session_key = _hashed(stored.session_key)
        return stored

    def delete(self, session_key: str | None = None) -> None:
        super().delete(_hashed(session_key or self.session_key))
