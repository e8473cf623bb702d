"""Roles as people write them. The settings read this, so it imports no Django."""

import re
from typing import NamedTuple

from capacity.errors import FieldError, quoted

EVERY = ""

_VIEWER = re.compile(r"viewer(?::(\*|[A-Za-z0-9][A-Za-z0-9._-]{0,62})(?:/(\*|[a-z0-9][a-z0-9-]{0,62}))?)?")


class Role(NamedTuple):
    admin: bool = False
    cluster: str = EVERY
    namespace: str = EVERY

    def __str__(self) -> str:
        if self.admin:
            return "admin"
        if self.namespace:
            return f"viewer:{self.cluster or '*'}/{self.namespace}"
        return f"viewer:{self.cluster}" if self.cluster else "viewer"


ADMIN, VIEWER = Role(admin=True), Role()


def parse_role(field: str, given: object) -> Role:
    if given == "admin":
        return ADMIN
    if not (isinstance(given, str) and (match := _VIEWER.fullmatch(given))):
        raise FieldError(field, f"{quoted(given)} is not admin, viewer, viewer:CLUSTER or viewer:CLUSTER/NAMESPACE")
    cluster, namespace = (EVERY if name in (None, "*") else name for name in match.groups())
    return Role(cluster=cluster, namespace=namespace)
