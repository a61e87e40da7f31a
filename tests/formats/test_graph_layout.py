"""An update matches a running job to the new one by labels, coders and state specs.

Adding to them is safe. After a rename, users must pass `--transform_name_mapping`. They must drain
and deploy afresh if a coder or the number of sink shards changes, or if state is removed.
"""

import re
from pathlib import Path

from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.pipeline_context import PipelineContext

from goodstream.deploy.dataflow.submit import SINK_SHARDS
from support.services.dataflow import job_graph

LAYOUT = Path(__file__).parent / "v1/graph.txt"
# Dataflow starts new transforms and new state empty.
ADDED = LAYOUT.parents[1] / "graph-additions.txt"


def layout():
    """A line for each step's input, output, state and timer."""
    components = job_graph(workload_location="us-central1")
    coders = PipelineContext(components).coders

    def describe(coder_id):
        spec = components.coders[coder_id]
        coder = coders[coder_id]
        parts = [describe(each) for each in spec.component_coder_ids]
        if hasattr(coder, "proto_message_type"):
            parts.append(coder.proto_message_type.DESCRIPTOR.full_name)
        return type(coder).__name__ + (f"[{', '.join(parts)}]" if parts else "")

    for step in components.transforms.values():
        if step.subtransforms:
            continue
        name = step.unique_name
        for side, collections in ("reads", step.inputs), ("writes", step.outputs):
            for each in collections.values():
                yield f"{name} {side} {describe(components.pcollections[each].coder_id)}"
        if step.spec.urn == "beam:transform:pardo:v1":
            payload = beam_runner_api_pb2.ParDoPayload.FromString(step.spec.payload)
            for tag, spec in payload.state_specs.items():
                kind = spec.WhichOneof("spec")
                ((_, coder_id),) = getattr(spec, kind).ListFields()
                yield f"{name} keeps {tag} {kind} {describe(coder_id)}"
            for tag, spec in payload.timer_family_specs.items():
                yield f"{name} sets {tag} in time domain {spec.time_domain}"


def test_the_dataflow_job_can_update_a_running_one_and_pickles_no_data():
    lines = sorted(set(layout()))
    assert lines == sorted([*LAYOUT.read_text().splitlines(), *ADDED.read_text().splitlines()])
    assert [line for line in lines if re.search(" (reads|keeps) .*(Pickle|Primitives)", line)] == []
    # The shard is the key of a sink's state.
    assert SINK_SHARDS == 64
