"""Lists the pods once, and then watches them, with Kubernetes's own client."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any

import orjson
from kubernetes import client, config
from kubernetes.watch.watch import iter_resp_lines
from urllib3.exceptions import HTTPError

from goodstream.accounting.allocations.store import Allocation, until_of
from goodstream.common.reasons import Reason
from goodstream.common.validate import check_allocation
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers.pods import allocations_in

_PAGE_PODS = 500
_TIMEOUT_SECONDS = 60


class PodWatch:
    """Raises LogError if there is no cluster to ask, or if it does not answer."""

    def __init__(
        self, namespace: str | None, since: int, watch_seconds: int, warn: Callable[[str], None]
    ) -> None:
        try:
            config.load_kube_config()
        except config.ConfigException as error:
            try:
                config.load_incluster_config()
            except config.ConfigException:
                raise LogError(
                    f"found no Kubernetes cluster, and this is no pod: {error}"
                ) from None
        api = client.CoreV1Api()
        list_pods = (
            partial(api.list_namespaced_pod, namespace)
            if namespace
            else api.list_pod_for_all_namespaces
        )
        # The client's own objects would take a hundred times as long to make.
        self._ask: Callable[..., Any] = partial(
            list_pods, _preload_content=False, _request_timeout=watch_seconds + _TIMEOUT_SECONDS
        )
        self.since, self._watch_seconds, self._warn = since, watch_seconds, warn
        # Where the watch goes on. Empty if the pods have to be listed first.
        self._version = ""
        self._going_on: dict[str, Allocation] = {}

    def poll(self) -> Iterator[list[Allocation]]:
        """What has ended since the last call, and all that goes on."""
        ended: list[Allocation] = []
        problem = None
        try:
            if self._version:
                self._watch(ended)
            if not self._version:
                self._list(ended)
        except KeyboardInterrupt:
            yield ended
            raise
        except client.ApiException as error:
            if error.status == HTTPStatus.GONE:
                self._version = ""
            problem = f"Kubernetes answered {error.status} {error.reason}"
            if error.status == HTTPStatus.FORBIDDEN:
                problem += ": the account must be allowed to list and watch pods"
        except (HTTPError, OSError, orjson.JSONDecodeError) as error:
            problem = f"cannot reach Kubernetes: {error}"
        # The watch will not tell of these again.
        yield ended
        if problem:
            raise LogError(problem)
        now = int(time.time())
        for each in self._going_on.values():
            each.seen = max(now, until_of(each))
        yield list(self._going_on.values())

    def _list(self, ended: list[Allocation]) -> None:
        missing, token = set(self._going_on), None
        while True:
            page = orjson.loads(self._ask(limit=_PAGE_PODS, _continue=token).data)
            for pod in page["items"]:
                missing.discard(pod["metadata"]["uid"])
                self._take(pod, ended)
            if not (token := page["metadata"].get("continue")):
                break
        for each in map(self._going_on.pop, missing):
            each.ended, each.seen = until_of(each), 0
            each.failure.reason, each.failure.is_from_scheduler = Reason.UNKNOWN.value, True
            each.failure.evidence = "the pod went while it was not watched"
            ended.append(each)
        self._version = page["metadata"]["resourceVersion"]

    def _watch(self, ended: list[Allocation]) -> None:
        answer = self._ask(
            watch=True,
            resource_version=self._version,
            allow_watch_bookmarks=True,
            timeout_seconds=self._watch_seconds,
        )
        with answer:
            for event in map(orjson.loads, filter(None, iter_resp_lines(answer))):
                if event["type"] == "ERROR":
                    # The server no longer has the changes since that version.
                    self._version = ""
                    return
                if event["type"] != "BOOKMARK":
                    gone_at = int(time.time()) if event["type"] == "DELETED" else 0
                    self._take(event["object"], ended, gone_at)
                self._version = event["object"]["metadata"]["resourceVersion"]

    def _take(self, pod: Any, ended: list[Allocation], gone_at: int = 0) -> None:
        try:
            for each in allocations_in(pod, gone_at):
                check_allocation(each)
                if each.ended:
                    self._going_on.pop(each.part, None)
                    if each.ended >= self.since:
                        ended.append(each)
                else:
                    self._going_on[each.part] = each
                    each.seen = max(int(time.time()), until_of(each))
        except ValueError as error:
            self._warn(f"left out the pod {pod['metadata']['name']}: {error}")
