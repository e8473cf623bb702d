"""The answer of `headroom why`, for a person at a terminal."""

from capacity.report.workloads import WorkloadVerdict
from capacity.wording import units
from capacity.wording.explanations import Explanation, LikePods
from capacity.wording.queued import QUEUED_VERDICTS
from capacity.wording.reasons import funnel_line
from capacity.wording.starts import NO_ESTIMATE, NOT_YET_ESTIMATED
from capacity.wording.verdicts import VERDICTS
from capacity.wording.workloads import STATES, held_text
from dashboard.cli.terminal import Screen

_GROUPS_SHOWN = 10


def print_explanation(found: Explanation) -> None:
    screen, workload = Screen(), found.workload
    is_part = workload is not None and workload.ref != f"{found.kind}/{found.name}"
    is_flagged = found.verdict is not None and _is_flagged(found)
    colour = "red" if is_flagged else "yellow" if found.verdict else "green"
    screen.line(f"{found.namespace}/{found.kind}/{found.name}: {_heading(found)}", f"bold {colour}")
    screen.line(found.summary)
    if found.advice:
        screen.line(f"Fix: {found.advice}", "bold")
    if found.verdict and not is_flagged and found.verdict != "fits":
        why_none = NOT_YET_ESTIMATED if workload and workload.awaits_estimate else NO_ESTIMATE
        screen.line(f"Start: {found.starts.summary} {found.starts.basis}" if found.starts else why_none)
    if workload is None:
        return
    screen.line()
    if is_part:
        screen.line(f"Part of {workload.ref}, which is {STATES[workload.state][0].lower()}:")
    age = workload.since and units.duration(found.taken_at - workload.since)
    held = f" ({gpus})" if (gpus := held_text(workload)) else ""
    facts = {
        "Owner": workload.owner,
        "Queue": workload.queue,
        "Holds": workload.nodes and units.requests(workload.requested) + held,
        "Waits for": workload.waiting_pods
        and f"{units.requests(workload.pending)}, in {units.counted(workload.waiting_pods, 'pod')}",
        "Has waited" if workload.verdict else "Has run": age,
    }
    for name, value in facts.items():
        if value:
            screen.line(f"{name + ':':<12}{value}", indent=2 * is_part)
    if found.reasons:
        screen.line()
        screen.line("Where a pod could go" + ", if every node were empty" * found.reasons[0].lasting, "bold")
        screen.line(funnel_line(found.reasons) if found.reasons[0].remaining else found.reasons[0].text)
    _print_parts(screen, found)


def _is_flagged(found: Explanation) -> bool:
    """A pod may have a chance although another part of its workload has none."""
    if found.kind == "Pod" and found.pending:
        return found.pending[0].pod.flagged
    return found.workload is not None and found.workload.flagged


def _heading(found: Explanation) -> str:
    if found.workload is None:
        return "finished"
    if found.verdict is None:
        return "scheduled" if found.kind == "Pod" else STATES[found.workload.state][0].lower()
    names: dict[WorkloadVerdict, tuple[str, str]] = dict(VERDICTS.items())
    if found.verdict not in names or (found.workload.queued_as and found.kind != "Pod"):
        names.update(QUEUED_VERDICTS.items())
    return names[found.verdict][0].lower()


def _print_parts(screen: Screen, found: Explanation) -> None:
    """What Kubernetes itself says, and the parts that wait for another reason than the first."""
    pod = found.pending[0].pod if found.pending else None
    said = [("The scheduler", pod.scheduler_message), ("The autoscaler", pod.autoscaler_message)] if pod else []
    said += [(f"{work.kind} {work.name}", work.message) for work in found.queued[:1]]
    for who, message in said:
        if message:
            screen.line()
            screen.line(f"{who} says: {message}", "dim")
    rows = [
        *map(_pods, found.pending),
        *((f"{work.kind}/{work.name}", work.verdict, work.summary) for work in found.queued),
    ]
    if len(found.pending) > 1 or len(found.queued) > 1:
        screen.table("Its parts that wait", ("Part", "Verdict", "Why"), rows[:_GROUPS_SHOWN])
    if len(rows) > _GROUPS_SHOWN:
        screen.line(f"… and {len(rows) - _GROUPS_SHOWN:,} more; see them all with -o json", "dim")


def _pods(like: LikePods) -> tuple[str, str, str]:
    pod, others = like.pod, f" and {like.count - 1:,} more" if like.count > 1 else ""
    return pod.name + others, pod.verdict, pod.summary + (f" Fix: {pod.fix.text}" if pod.fix else "")
