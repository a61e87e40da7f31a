"""Records as `sacct` and the Kubernetes API give them. Times are seconds after MIDNIGHT."""

import time

from goodstream.ingest.schedulers.slurm import COLUMNS

MIDNIGHT = 1_780_012_800
HOUR = 3_600


def stamp(seconds, form="%Y-%m-%dT%H:%M:%S"):
    return time.strftime(form, time.gmtime(MIDNIGHT + seconds))


def row(job_id, submit, start, end, state="COMPLETED", gpus=2, nodes="n1", **columns):
    return {
        "JobID": str(job_id),
        "JobName": "train",
        "Account": "vision",
        "User": "ada",
        "Partition": "gpu",
        "Submit": stamp(submit),
        "Start": "None" if start is None else stamp(start),
        "End": "Unknown" if end is None else stamp(end),
        "State": state,
        "ExitCode": "1:0" if state == "FAILED" else "0:0",
        "AllocTRES": "" if start is None else f"cpu=8,gres/gpu={gpus},gres/gpumem=4,node=1",
        "NodeList": "None assigned" if start is None else nodes,
    } | columns


def sacct_text(rows, columns=None, ending=""):
    columns = columns or COLUMNS.split(",")
    lines = [columns, *([each.get(name, "") for name in columns] for each in rows)]
    return "".join(f"{'|'.join(line)}{ending}\n" for line in lines)


def sacct_job(job_id, submit, start, end, state, is_new, **fields):
    """Of `sacct --json`, in the shape of 22.05 or of 24.05."""

    def number(value):
        return (
            {"set": value is not None, "infinite": False, "number": value or 0} if is_new else value
        )

    gpus = [{"type": "gres", "name": name, "count": 2} for name in ("gpu", "gpu:h100")]
    times = {"submission": submit, "start": start, "end": end}
    return {
        "account": "vision",
        "allocation_nodes": 2,
        "array": {"job_id": fields.pop("array", 0), "task_id": number(fields.pop("task", None))},
        "het": {"job_id": 0, "job_offset": number(None)},
        "exit_code": {"return_code": number(0)},
        "job_id": job_id,
        "name": "train",
        "nodes": "n[1-2]",
        "state": {"current": [state] if is_new else state},
        "steps": [],
        "time": {name: 0 if at is None else MIDNIGHT + at for name, at in times.items()},
        "tres": {"allocated": gpus},
        **fields,
    }


def pod(name, created=0, owner=None, chips=4, node="", namespace="vision", **labels):
    """One that waits."""
    limits = {"nvidia.com/gpu": str(chips)} if chips else {}
    kind, _, owners_name = (owner or "").partition("/")
    reference = {"apiVersion": "batch/v1", "kind": kind, "name": owners_name, "uid": owners_name}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"{name}-{created}",
            "creationTimestamp": stamp(created) + "Z",
            "labels": {f"jobset.sigs.k8s.io/{key}-name": value for key, value in labels.items()},
            "ownerReferences": [reference | {"controller": True}] if owner else [],
        },
        "spec": {
            "restartPolicy": "Never",
            "nodeName": node,
            "containers": [{"name": "main", "image": "trainer", "resources": {"limits": limits}}],
        },
        "status": {"phase": "Pending"},
    }


def status(start, end=None, code=0, why="", disruption=None, **fields):
    """That of a pod which runs, or has ended."""

    def condition(kind, at, **more):
        return {"type": kind, "status": "True", "lastTransitionTime": stamp(at) + "Z", **more}

    conditions = [condition("PodScheduled", start)]
    if disruption:
        conditions.append(condition("DisruptionTarget", end, reason=disruption))
    state, phase = {"running": {"startedAt": stamp(start) + "Z"}}, "Running"
    if end is not None:
        exited = {"exitCode": code, "reason": why, "finishedAt": stamp(end) + "Z"}
        state = {"running": None, "terminated": state["running"] | exited}
        phase = "Failed" if code else "Succeeded"
    container = {"name": "main", "image": "trainer", "imageID": "", "ready": False}
    statuses = [container | {"restartCount": 0, "state": state}]
    return {"phase": phase, "conditions": conditions, "containerStatuses": statuses, **fields}


def pod_list(pods):
    return {"apiVersion": "v1", "items": pods, "kind": "List"}
