"""A project's administrative APIs on loopback. Like Google's, they add names and defaults."""

import json
import threading
from contextlib import contextmanager
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import grpc
from google.cloud import monitoring_dashboard_v1 as dashboards
from google.cloud import monitoring_v3 as monitoring
from google.protobuf.field_mask_pb2 import FieldMask
from google.pubsub_v1 import types as pubsub

from goodstream.local.service import Service


@contextmanager
def google_project():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Buckets) as storage:
        storage.project = project = _Project()
        threading.Thread(target=storage.serve_forever, args=(0.01,), daemon=True).start()
        with Service("project", 0, project.methods()) as service:
            project.env = {
                "PUBSUB_EMULATOR_HOST": service.host,
                "GOODSTREAM_MONITORING_HOST": service.host,
                "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{storage.server_port}",
            }
            yield project
        storage.shutdown()


class _Project:
    """`stored` has the resources by name, and `writes` their names in the order written.

    `objects` has the names of those in any bucket, and `seeks` each seek's time.
    """

    def __init__(self):
        self.stored, self.writes, self.denied = {}, [], None
        self.objects, self.seeks = [], []

    def named(self, display_name):
        return next(
            each
            for each in self.stored.values()
            if getattr(each, "display_name", None) == display_name
        )

    def put(self, name, resource):
        self.writes.append(name)
        self.stored[name] = deepcopy(resource)
        return resource

    def methods(self):
        table = {
            "google.pubsub.v1.Publisher": {
                "GetTopic": (pubsub.GetTopicRequest, self._get("topic")),
                "CreateTopic": (pubsub.Topic, lambda topic, _: self.put(topic.name, topic)),
            },
            "google.pubsub.v1.Subscriber": {
                "GetSubscription": (pubsub.GetSubscriptionRequest, self._get("subscription")),
                "Seek": (pubsub.SeekRequest, self._seek),
                "CreateSubscription": (pubsub.Subscription, self._create_subscription),
                "UpdateSubscription": (
                    pubsub.UpdateSubscriptionRequest,
                    self._patch("subscription"),
                ),
            },
            "google.monitoring.v3.MetricService": {
                "ListMetricDescriptors": (
                    monitoring.ListMetricDescriptorsRequest,
                    self._list(monitoring.ListMetricDescriptorsResponse, "metricDescriptors"),
                ),
                "CreateMetricDescriptor": (
                    monitoring.CreateMetricDescriptorRequest,
                    self._put_descriptor,
                ),
            },
            "google.monitoring.v3.AlertPolicyService": {
                "ListAlertPolicies": (
                    monitoring.ListAlertPoliciesRequest,
                    self._list(monitoring.ListAlertPoliciesResponse, "alertPolicies"),
                ),
                "CreateAlertPolicy": (monitoring.CreateAlertPolicyRequest, self._create_policy),
                "UpdateAlertPolicy": (
                    monitoring.UpdateAlertPolicyRequest,
                    self._patch("alert_policy"),
                ),
            },
            "google.monitoring.dashboard.v1.DashboardsService": {
                "ListDashboards": (
                    dashboards.ListDashboardsRequest,
                    self._list(dashboards.ListDashboardsResponse, "dashboards"),
                ),
                "CreateDashboard": (dashboards.CreateDashboardRequest, self._put_dashboard),
                "UpdateDashboard": (dashboards.UpdateDashboardRequest, self._put_dashboard),
            },
        }
        return {
            service: {
                name: (kind.pb(), self._guarded(name, answer))
                for name, (kind, answer) in methods.items()
            }
            for service, methods in table.items()
        }

    def _guarded(self, name, answer):
        def guarded(request, context):
            if name == self.denied:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{name} denied")
            return answer(request, context)

        return guarded

    def _get(self, field):
        def get(request, context):
            if getattr(request, field) not in self.stored:
                context.abort(grpc.StatusCode.NOT_FOUND, "Resource not found")
            return self.stored[getattr(request, field)]

        return get

    def _list(self, response_type, collection):
        def two_a_page(request, _):
            found = [each for name, each in self.stored.items() if f"/{collection}/" in name]
            start, response = int(request.page_token or 0), response_type.pb()()
            getattr(response, response.DESCRIPTOR.fields[0].name).extend(found[start : start + 2])
            response.next_page_token = str(start + 2) if found[start + 2 :] else ""
            return response

        return two_a_page

    def _patch(self, field):
        def patch(request, _):
            given = getattr(request, field)
            stored = self.stored[given.name]
            for path in request.update_mask.paths:
                stored.ClearField(path)
            present = {each.name for each, _ in given.ListFields()}
            FieldMask(paths=present & {*request.update_mask.paths}).MergeMessage(given, stored)
            return self.put(given.name, stored)

        return patch

    def _seek(self, request, _):
        self.seeks.append(request.time.seconds)
        return pubsub.SeekResponse.pb()()

    def _create_subscription(self, subscription, context):
        self._get("topic")(subscription, context)
        subscription.push_config.SetInParent()
        subscription.state = subscription.ACTIVE
        return self.put(subscription.name, subscription)

    def _put_descriptor(self, request, _):
        descriptor = request.metric_descriptor
        descriptor.name = f"{request.name}/metricDescriptors/{descriptor.type}"
        descriptor.labels.reverse()
        descriptor.monitored_resource_types.append("generic_task")
        return self.put(descriptor.name, descriptor)

    def _create_policy(self, request, _):
        policy = request.alert_policy
        policy.name = f"{request.name}/alertPolicies/{len(self.writes)}"
        policy.conditions[0].name = f"{policy.name}/conditions/1"
        policy.creation_record.mutated_by = "someone"
        return self.put(policy.name, policy)

    def _put_dashboard(self, request, context):
        dashboard = request.dashboard
        if dashboard.name and dashboard.etag != self.stored[dashboard.name].etag:
            context.abort(grpc.StatusCode.ABORTED, "The etag is out of date")
        dashboard.name = dashboard.name or f"projects/123/dashboards/{len(self.writes)}"
        dashboard.etag = str(len(self.writes))
        for widget in dashboard.grid_layout.widgets:
            widget.xy_chart.y_axis.scale = "LINEAR"
        return self.put(dashboard.name, dashboard)


class _Buckets(BaseHTTPRequestHandler):
    def do_GET(self):
        url, project = urlsplit(self.path), self.server.project
        if url.path.endswith("/o"):
            prefix = dict(parse_qsl(url.query))["prefix"]
            names = [name for name in project.objects if name.startswith(prefix)]
            return self._reply(200, {"items": [{"name": name} for name in names]})
        bucket = project.stored.get(url.path.rpartition("/")[2])
        return self._reply(200 if bucket else 404, bucket or {})

    def do_POST(self):
        bucket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(200, self.server.project.put(bucket["name"], bucket))

    def do_PATCH(self):
        name = urlsplit(self.path).path.rpartition("/")[2]
        changes = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(200, self.server.project.put(name, self.server.project.stored[name] | changes))

    def _reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
