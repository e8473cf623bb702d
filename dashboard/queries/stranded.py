from capacity.gc_pause import paused_gc
from capacity.report.redact import redact_stranded
from capacity.report.stranded import StrandedGpus, stranded_order
from capacity.serialization import from_plain
from capacity.wording.stranded import StrandedRow, stranded_row
from dashboard.history.models import StrandedVersion
from dashboard.queries.cache import cached
from dashboard.queries.view import ClusterView, NotMeasuredError


@cached
@paused_gc()
def stranded_rows(view: ClusterView) -> list[StrandedRow]:
    stored = from_plain(list(view.versions(StrandedVersion).values_list("data", flat=True)), list[StrandedGpus])
    if not stored and any(row.stranded for row in view.gpus):
        raise NotMeasuredError("this snapshot was stored by a release that only counted stranded GPUs")
    return [stranded_row(redact_stranded(each, view.scope.allows)) for each in sorted(stored, key=stranded_order)]
