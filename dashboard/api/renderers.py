from typing import IO, Any

from rest_framework.exceptions import APIException
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer

from capacity.serialization import to_json, to_plain
from capacity.wording.csv_export import to_csv


class JsonRenderer(BaseRenderer):
    """The report's own encoder, so that a row reads the same here as in `headroom report`."""

    media_type, format, charset = "application/json", "json", None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else to_json(data)


class CsvRenderer(BaseRenderer):
    media_type, format = "text/csv", "csv"

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        if data is None:
            return b""
        name = renderer_context["request"].resolver_match.url_name
        renderer_context["response"]["Content-Disposition"] = f'attachment; filename="{name}.csv"'
        if isinstance(data, dict) and isinstance(encoded := data.get("results"), bytes):
            return encoded
        plain = to_plain(data)
        return encoded_csv(plain.get("results", plain.get("points", [plain])), renderer_context["view"])


def encoded_csv(plain_rows: Any, view: Any) -> bytes:
    return to_csv(plain_rows, view.columns(), view.request.resolver_match.url_name).encode()


class TooLargeError(APIException):
    status_code = 413

    def __init__(self, limit: int) -> None:
        super().__init__(f"body: larger than the limit of {limit / 2**20:g} MiB")


class Body(dict[str, Any]):
    """A dict only because Django's CSRF check looks for a form field in whatever was parsed."""

    content = b""


class AnyBodyParser(BaseParser):
    """Takes the body as it is, whatever type the client calls it; `curl -d` calls everything a form."""

    media_type = "*/*"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Body:
        body, limit = Body(), parser_context["view"].most_bytes()
        body.content = stream.read(limit + 1)
        if len(body.content) > limit:
            raise TooLargeError(limit)
        return body
