"""The `--json` output of snapshots."""

import json
from collections.abc import Iterable

from google.protobuf.message import Message

from goodstream.common.as_json import to_dict


def print_json_lines(snapshots: Iterable[Message]) -> None:
    for snapshot in snapshots:
        print(json.dumps(to_dict(snapshot)))
