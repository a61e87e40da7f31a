"""Pub/Sub's plain clients, for Google's service or for an emulator."""

import os
from typing import Any

import grpc
from google.api_core import exceptions

TRANSIENT = (exceptions.ServerError, exceptions.ResourceExhausted, exceptions.Aborted)
# Arguments for a call. Pub/Sub holds an idle Pull open, and the local runner's timers wait as long.
ONE_TRY: dict[str, Any] = {"timeout": 5, "retry": None}


def connect(kind: Any) -> Any:
    """`kind` is `SubscriberClient` or `PublisherClient` of `google.pubsub_v1`."""
    host = os.environ.get("PUBSUB_EMULATOR_HOST")
    if not host:
        return kind()
    # The client's own channel to an emulator stops at 4 MB, and would never get a larger message.
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    channel = grpc.insecure_channel(host, options)
    return kind(transport=kind.get_transport_class("grpc")(channel=channel))
