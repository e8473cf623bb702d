from capacity.cluster.notices import Notice
from capacity.wording.units import counted, listing


def message_of(notice: Notice) -> str:
    match notice.code:
        case "no-pods":
            return "The dump has no pods, so every node looks empty. Add `pods` and -A to the kubectl command."
        case "partial-pods":
            names = f" ({listing(notice.namespaces, notice.count)})" if notice.namespaces else ""
            return f"The dump seems to lack some namespaces' pods{names}, so nodes may look too empty. Save it with -A."
        case "partial-list":
            return f"The dump holds only the first pages of a {notice.subject or 'list'}. Save it with kubectl."
        case "orphan-pod":
            pods = f"{counted(notice.count, 'pod')} ({listing(notice.pods, notice.count)})"
            return f"Left out of the totals: {pods} bound to a node that is gone, such as {notice.nodes[0]}."
        case "forbidden":
            return f"Not allowed to list {notice.subject}, so what depends on them is unknown. Grant `list` on them."
    return notice.code
