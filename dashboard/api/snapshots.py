import logging
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import partial

from django.conf import settings
from django.db import OperationalError
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework.exceptions import APIException
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from capacity.errors import InputError
from capacity.kube.documents import exceed
from capacity.sources.archives import is_archive
from capacity.sources.dumps import parse_dumps
from capacity.times import parse_past_time
from dashboard.access.permissions import require_admin
from dashboard.access.visibility import scope_for, visible_cluster
from dashboard.api.base import ApiView
from dashboard.api.errors import Problem
from dashboard.api.renderers import AnyBodyParser, TooLargeError
from dashboard.api.schema import page_schema, ref, replies
from dashboard.history.clusters import check_name
from dashboard.history.ingest import record_refusal
from dashboard.history.models import Snapshot
from dashboard.jobs.dumps import store_dump
from dashboard.queries.filters import SnapshotFilters
from dashboard.queries.parameters import PAGING, Time, parse
from dashboard.queries.places import BusyError
from dashboard.queries.simulations import in_a_place
from dashboard.startup import first_line

MOST_BYTES_WITHOUT_PLACE = 2**18

_Files = list[tuple[str, bytes]]
_UP_TO = {"at": Time("Only those up to this time.")}

log = logging.getLogger(__name__)


class NotStoredError(APIException):
    status_code = 503
    default_detail = "The dump was not stored: the disk may be full, or the database away. Send it again later."


class SnapshotRow(Struct):
    """One attempt to take a snapshot."""

    taken_at: datetime
    ok: bool
    error: str | None
    seconds: float


def snapshot_row(snapshot: Snapshot, failure: str = "") -> SnapshotRow:
    return SnapshotRow(snapshot.taken_at, snapshot.ok, failure or None, round(snapshot.seconds, 3))


class Snapshots(ApiView):
    row_type = SnapshotRow
    parser_classes = (MultiPartParser, AnyBodyParser)
    query = {**_UP_TO, **SnapshotFilters.query(), **PAGING}
    write_query = {"at": Time("When the dump was made.")}

    @property
    def throttle_scope(self) -> str | None:
        return "upload" if self.request.method == "POST" else None

    def most_bytes(self) -> int:
        return int(settings.MAX_UPLOAD_BYTES)

    @extend_schema(
        "list_snapshots",
        responses=replies(page_schema(SnapshotRow), csv=True),
        summary="Attempts, newest first",
        tags=["snapshots"],
    )
    def get(self, request: Request, cluster: str) -> Response:
        stored = visible_cluster(request, cluster)
        attempts = scope_for(request, stored).attempts(stored).defer("totals", "notices")
        if at := parse(_UP_TO, request.query_params)["at"]:
            attempts = attempts.filter(taken_at__lte=at)
        return self.listed(
            SnapshotFilters(request.query_params, attempts).rows(),
            convert=lambda page: [snapshot_row(each, each.failure) for each in page],
        )

    @extend_schema(
        "upload_snapshot",
        request={"application/octet-stream": OpenApiTypes.BINARY},
        responses=replies(ref(SnapshotRow), 201, csv=True)
        | {(status, "application/json"): ref(Problem) for status in (413, 429, 503)},
        summary="Store a dump",
        description="For clusters that headroom cannot reach. Needs an admin. A good dump creates a new cluster.",
        tags=["snapshots"],
    )
    def post(self, request: Request, cluster: str) -> Response:
        require_admin(request, "store a dump")
        check_name(cluster)
        now, at = timezone.now(), request.query_params.get("at")
        taken_at = parse_past_time("at", at, now) if at else now
        try:
            files, limit = self._files(request), self.most_bytes()
            with _place_for(files):
                with suppress(InputError):  # Damaged gzip is named, with its file, when it is parsed.
                    if exceed((content for _, content in files), limit):
                        raise TooLargeError(limit)
                snapshot = store_dump(cluster, partial(parse_dumps, files, most_bytes=limit), taken_at)
            return Response(snapshot_row(snapshot), status=201)
        except BusyError:  # It is not recorded, since that would wait for SQLite's one writer.
            raise BusyError("The dump was not stored; send it again in a few seconds.") from None
        except InputError as error:
            record_refusal(cluster, taken_at, error)
            raise
        except (OperationalError, OSError) as error:
            log.warning("A dump of %s was not stored: %s", cluster, first_line(error))
            raise NotStoredError from None

    def _files(self, request: Request) -> _Files:
        limit, length = self.most_bytes(), request.META.get("CONTENT_LENGTH", "")
        if length.isdecimal() and int(length) > limit:
            raise TooLargeError(limit)
        if not length and request.META.get("wsgi.input_terminated"):  # Chunked, which Django takes for empty.
            files = [("body", request.META["wsgi.input"].read(limit + 1))]
        else:
            files = [(file.name or "file", file.read()) for _, sent in request.FILES.lists() for file in sent]
        return files or [("body", getattr(request.data, "content", b""))]


def _place_for(files: _Files) -> AbstractContextManager[None]:
    """All uploads have one key, so that a process holds the objects of one dump at a time."""
    contents = [content for _, content in files]
    with suppress(InputError):  # What follows damaged gzip is of unknown size.
        if not (exceed(contents, MOST_BYTES_WITHOUT_PLACE) or any(map(is_archive, contents))):
            return nullcontext()
    return in_a_place("upload")
