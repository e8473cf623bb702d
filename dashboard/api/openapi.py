"""Adds to each operation of the schema its query parameters, and the errors that arise around its view."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

from dashboard.api.base import ApiView
from dashboard.api.errors import Problem
from dashboard.api.schema import ref
from dashboard.queries.parameters import WholeNumber

_ALWAYS = {
    400: "Bad input.",
    401: "No valid token.",
    403: "The user's role does not allow this.",
    404: "There is none, or the user may not see it.",
    406: "The `Accept` header allows no format of this route.",
    503: "The database is away, busy or full, or the server is busy with other what-ifs, exports and uploads.",
}
_WITH_A_BODY = {413: "The body is too large.", 415: "The body's type is not understood."}
_SIMULATED = {422: "The answer needs more CPU time than one question may take."}
_LIMITED = {429: "Over the rate limit. `Retry-After` gives the seconds to wait."}


class Operations(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        fields = self.view.query_of(self.method) if isinstance(self.view, ApiView) else {}
        declared = (
            OpenApiParameter(
                name,
                int if isinstance(field, WholeNumber) else str,
                description=field.help_text,
                enum=[value for value, _ in getattr(field, "choices", ()) if value] or None,
            )
            for name, field in fields.items()
        )
        return [*super().get_override_parameters(), *declared]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if operation := super().get_operation(*args, **kwargs):
            errors = _ALWAYS | (_WITH_A_BODY if "requestBody" in operation else {})
            errors |= _LIMITED if getattr(self.view, "throttle_scope", None) else {}
            errors |= _SIMULATED if getattr(self.view, "has_budget", False) else {}
            for status, meaning in errors.items():
                reply = operation["responses"].setdefault(str(status), {})
                reply["description"] = reply.get("description") or meaning
                reply.setdefault("content", {"application/json": {"schema": ref(Problem)}})
        return operation
