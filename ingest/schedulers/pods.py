"""What a pod, as the API gives it, says of its job."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from goodstream.accounting.allocations.store import Allocation
from goodstream.common.formatting import cut_name
from goodstream.common.hosts import pod_id
from goodstream.common.reasons import Reason
from goodstream.protos.events_pb2 import EventBatch

COMMAND = "kubectl get pods --all-namespaces -o json"

_CHIP = re.compile(
    r"[\w.-]+/(?:gpu|tpu|gaudi|neuron|mig-[\w.]+)|cloud-tpus\.google\.com/.+|gpu\.intel\.com/(?:i915|xe)"
)
_TYPE_LABELS = (
    "cloud.google.com/gke-tpu-accelerator",
    "cloud.google.com/gke-accelerator",
    "nvidia.com/gpu.product",
)
_JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
# Of the condition DisruptionTarget, or of the pod's own status. Any other disruption is a
# preemption, as by the scheduler, a drain or a node's shutdown.
_LOST_NODE = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "UnexpectedAdmissionError")
_DISRUPTIONS = ("Evicted", "Preempting", "Shutdown", "Terminated", "NodeShutdown", *_LOST_NODE)
_SIGNALLED = 128
_HOSTNAME_CHARS = 63


def allocations_in(pod: Any, gone_at: int = 0) -> Iterator[Allocation]:
    """The pod's, and those of a container that was restarted in it. Services have none.

    `gone_at` is when the pod was seen to be deleted, if it was.
    """
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    owner: Any = next((e for e in metadata.get("ownerReferences", ()) if e.get("controller")), {})
    job_set, chips = metadata.get("labels", {}).get(_JOB_SET_LABEL), _chips(spec)
    is_job = job_set or owner.get("kind", "").endswith("Job")
    if pod.get("kind", "Pod") != "Pod" or not (chips or is_job):
        return
    namespace, node = metadata.get("namespace", "default"), spec.get("nodeName", "")
    name = cut_name(f"{namespace}/{job_set or owner.get('name') or metadata['name']}")
    hostname = spec.get("hostname") or metadata["name"][:_HOSTNAME_CHARS]
    submitted = _seconds(metadata["creationTimestamp"])
    scheduled = _condition(status, "PodScheduled").get("lastTransitionTime")
    started = _seconds(scheduled or status.get("startTime"))
    # The node's clock may differ from the API server's.
    submitted = min(submitted, started or submitted)
    ended = _end(pod, gone_at)
    selector = spec.get("nodeSelector", {})
    allocation = Allocation(
        id=name,
        part=metadata.get("uid") or metadata["name"],
        job=name,
        submitted=submitted,
        started=started,
        ended=ended and max(ended, started, submitted),
        chips=chips,
        accelerator_type=next((selector[key] for key in _TYPE_LABELS if key in selector), ""),
        hosts=node,
        labels={"namespace": namespace},
        failure=_failure(_why(pod, ended, gone_at), node) if ended else None,
        # A trainer cannot tell its namespace if no service account is mounted.
        pod_ids=[pod_id(n, node if spec.get("hostNetwork") else hostname) for n in (namespace, "")],
    )
    yield allocation
    for container in status.get("containerStatuses", ()):
        yield from _restart_of(container, allocation)


def _restart_of(container: Any, pod: Allocation) -> Iterator[Allocation]:
    """Its run before the last restart, and the moment of that. The pod itself keeps the chips."""
    last = container.get("lastState", {}).get("terminated", {})
    since, until = _seconds(last.get("startedAt")), _seconds(last.get("finishedAt"))
    if not (0 < since <= until and (failure := _failure(_why_exited([last]), pod.hosts))):
        return

    def without_chips(started: int, ended: int) -> Allocation:
        times = Allocation(submitted=started, started=started, ended=ended, hosts=pod.hosts)
        times.id, times.job, times.part = pod.id, pod.job, f"{pod.part}/{started}-{ended}"
        times.labels.update(pod.labels)
        return times

    failed = without_chips(since, until)
    failed.MergeFrom(Allocation(failure=failure, pod_ids=pod.pod_ids))
    yield failed
    for state in container.get("state", {}).values():
        if state and (restarted := _seconds(state.get("startedAt"))) >= until:
            yield without_chips(restarted, restarted)


def _chips(spec: Any) -> int:
    def count(container: Any) -> int:
        resources = container.get("resources", {})
        amounts = resources.get("requests", {}) | resources.get("limits", {})
        return sum(int(amount) for name, amount in amounts.items() if _CHIP.fullmatch(name))

    return max([sum(map(count, spec["containers"])), *map(count, spec.get("initContainers", ()))])


def _end(pod: Any, gone_at: int) -> int:
    """Zero while it waits or runs."""
    status = pod.get("status", {})
    is_over = status.get("phase") in ("Succeeded", "Failed")
    if not (is_over or gone_at):
        return 0
    exits = _exits(status, "containerStatuses") or _exits(status, "initContainerStatuses")
    finished = max((_seconds(each.get("finishedAt")) for each in exits), default=0)
    if finished and (is_over or len(exits) == len(pod["spec"]["containers"])):
        return finished
    if not is_over:
        return min(gone_at, _seconds(pod["metadata"].get("deletionTimestamp")) or gone_at)
    # The node did not report on its containers.
    changes = [_seconds(each.get("lastTransitionTime")) for each in status.get("conditions", ())]
    return max([_seconds(pod["metadata"]["creationTimestamp"]), *changes])


def _why(pod: Any, ended: int, gone_at: int) -> tuple[Reason, str] | None:
    metadata, status = pod["metadata"], pod.get("status", {})
    if status.get("phase") == "Succeeded" and not _condition(status, "DisruptionTarget"):
        return None
    own, disruption = status.get("reason", ""), _condition(status, "DisruptionTarget").get("reason")
    message = status.get("message", "")
    if own == "Evicted" and "memory" in message:
        return Reason.OUT_OF_MEMORY, "evicted for want of memory"
    if own == "Evicted" and re.search("ephemeral|DiskPressure|EmptyDir", message):
        return Reason.DISK_FULL, "evicted for want of disk"
    if own == "DeadlineExceeded":
        return Reason.TIME_LIMIT, own
    exits = _exits(status, "containerStatuses") + _exits(status, "initContainerStatuses")
    exited = _why_exited(exits)
    if disruption or own in _DISRUPTIONS:
        told = disruption or own
        disrupted = _seconds(_condition(status, "DisruptionTarget").get("lastTransitionTime"))
        # A pod that had ended long before may be cleared away with its node.
        if not (exits and disrupted > ended + 60):
            return (Reason.HARDWARE if told in _LOST_NODE else Reason.PREEMPTED), told[:100]
    if status.get("phase") == "Succeeded" or (exited and exited[0] == Reason.OUT_OF_MEMORY):
        return exited
    # That timestamp is the end of the grace period.
    grace = metadata.get("deletionGracePeriodSeconds", 0)
    deleted = _seconds(metadata.get("deletionTimestamp")) or gone_at
    if deleted and (deleted - grace < ended or status.get("phase") != "Failed"):
        return Reason.CANCELLED, "the pod was deleted"
    return exited or (Reason.UNKNOWN, "the pod failed")


def _why_exited(exits: list[Any]) -> tuple[Reason, str] | None:
    if any(each.get("reason") == "OOMKilled" for each in exits):
        return Reason.OUT_OF_MEMORY, "OOMKilled"
    for code in filter(None, (int(each.get("exitCode", 0)) for each in exits)):
        if code > _SIGNALLED:
            return Reason.KILLED, f"signal {code - _SIGNALLED}"
        return Reason.UNKNOWN, f"exit status {code}"
    return None


def _failure(why: tuple[Reason, str] | None, node: str) -> EventBatch.Failure | None:
    if why is None:
        return None
    reason, evidence = why
    return EventBatch.Failure(
        reason=reason.value, evidence=evidence, host=cut_name(node), is_from_scheduler=True
    )


def _exits(status: Any, kind: str) -> list[Any]:
    states = (each.get("state", {}) for each in status.get(kind, ()))
    return [each["terminated"] for each in states if "terminated" in each]


def _condition(status: Any, kind: str) -> Any:
    """Empty unless it holds."""
    conditions = status.get("conditions") or ()
    return next((e for e in conditions if e["type"] == kind and e["status"] == "True"), {})


def _seconds(timestamp: str | None) -> int:
    return max(int(datetime.fromisoformat(timestamp).timestamp()), 0) if timestamp else 0
