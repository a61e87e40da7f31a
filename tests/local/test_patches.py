"""Each fault that a patch mends, on the runner as Beam ships it and on ours.

When the case `stock` of a test fails, Beam no longer has the fault: delete the patch.
"""

import time
from contextlib import ExitStack, contextmanager

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import common
from apache_beam.runners.direct import direct_runner, executor
from apache_beam.transforms import core, trigger, userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from goodstream.local import direct, patches, reader
from goodstream.local.broker import SUBSCRIPTION, TOPIC, Broker
from support.services.local_mode import eventually, publish

# The stock runner copies each DoFn, so what they see comes back through this module.
seen, runners = [], []


class WatchedBroker(Broker):
    """`pulls` has the requests. While `failures` last, it refuses them."""

    def __init__(self, folder):
        self.pulls, self.acknowledged, self.failures = [], [], 0
        super().__init__(folder)

    def _pull(self, request, context):
        self.pulls.append((request.max_messages, context.time_remaining()))
        if len(self.pulls) <= self.failures:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "over quota")
        return super()._pull(request, context)

    def _acknowledge(self, request, context):
        self.acknowledged += request.ack_ids
        return super()._acknowledge(request, context)

    def await_pulls(self, count):
        count += len(self.pulls)
        eventually(lambda: len(self.pulls) >= count)


@pytest.fixture
def broker(tmp_path, monkeypatch):
    seen.clear()
    runners.clear()
    monkeypatch.setattr(reader, "_PULL_EVERY_SECONDS", 0)
    monkeypatch.setattr(reader, "_PULL_RETRY_SECONDS", 0)
    with WatchedBroker(tmp_path) as broker:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", broker.host)
        yield broker


@pytest.fixture(params=[True, False], ids=["stock", "patched"])
def is_stock(request):
    return request.param


@contextmanager
def running(is_stock, build=lambda messages: None):
    """Yields the runner's executor. `build` gets the subscription's messages."""
    options = PipelineOptions([], streaming=True)
    pipeline = beam.Pipeline(direct_runner.BundleBasedDirectRunner(), options)
    build(pipeline | beam.io.ReadFromPubSub(subscription=SUBSCRIPTION))
    with ExitStack() as stack:
        if is_stock:
            result = pipeline.run()
            stack.callback(result.cancel)
            runners[:] = [result._executor._executor]
        else:
            stack.enter_context(patches.inspect_each_dofn_once())
            runners[:] = [direct.start(pipeline, reader.Reader(SUBSCRIPTION))]
            stack.callback(runners[0].request_shutdown)
        yield runners[0]


def steps_of(runner):
    return runner.evaluation_context._watermark_manager._transform_to_watermarks.values()


def keyed(messages):
    return messages | beam.Map(lambda data: (data.decode(), data)).with_output_types(
        tuple[str, bytes]
    )


def send_singly(broker, count):
    """Each is a bundle of its own."""
    for _ in range(count):
        before = len(seen)
        publish(broker.host, TOPIC, b"a")
        eventually(lambda before=before: len(seen) > before)


class Note(beam.DoFn):
    """It has state, and leaves none."""

    CELL = userstate.BagStateSpec("cell", beam.coders.BytesCoder())
    cell = beam.DoFn.StateParam(CELL)

    def __init__(self):
        self.elements = 0

    def process(self, element, cell=cell):
        self.elements += 1
        cell.clear()
        seen.append((element[1], self.elements))


def note(messages):
    return keyed(messages) | beam.ParDo(Note())


def test_the_runner_has_one_worker_thread_as_the_patches_assume():
    assert executor._ExecutorServiceParallelExecutor.NUM_WORKERS == 1


def test_read_with_leases_acknowledges_nothing_before_it_is_processed(broker, is_stock):
    with running(is_stock, note):
        send_singly(broker, 1)
    assert bool(broker.acknowledged) == is_stock


def test_read_with_leases_pulls_many_messages_and_does_not_wait_long(broker, is_stock):
    with running(is_stock):
        broker.await_pulls(1)
    messages, seconds = broker.pulls[0]
    assert (messages <= 10, seconds > 10) == (is_stock, is_stock)


def test_read_with_leases_keeps_the_watermark_behind_a_backlog(broker, is_stock, monkeypatch):
    monkeypatch.setattr(reader, "_MESSAGES_PER_PULL", 10)
    publish(broker.host, TOPIC, *[b"a"] * 11)
    published = Timestamp.now()
    with running(is_stock, lambda messages: messages | beam.Map(note_watermark)):
        eventually(lambda: seen)
    assert (seen[0] > published) == is_stock


def note_watermark(_):
    (runner,) = eventually(lambda: runners)
    (read,) = runner.root_nodes
    seen.append(runner.evaluation_context._watermark_manager.get_watermarks(read).output_watermark)


def test_read_with_leases_outlasts_pulls_that_fail(broker, is_stock):
    broker.failures = 6
    with running(is_stock) as runner:
        ended = eventually(lambda: runner.visible_updates.poll() or len(broker.pulls) > 6)
    assert ("over quota" in str(getattr(ended, "exception", ""))) == is_stock


def test_release_empty_bundle(broker, is_stock):
    with running(is_stock) as runner:
        broker.await_pulls(10)
    assert (max(len(step._pending) for step in steps_of(runner)) > 2) == is_stock


def test_run_bundles_in_order(broker, is_stock):
    def build(messages):
        """Three more bundles reach the stateful step before it has run the first."""
        copies = [
            messages | f"Copy{number}" >> beam.Map(note_copy, number).with_output_types(bytes)
            for number in range(4)
        ]
        note(copies | beam.Flatten())

    with running(is_stock, build):
        publish(broker.host, TOPIC, b"a")
        eventually(lambda: len(seen) == 8)
    sent, received = seen[:4], [data for data, _ in seen[4:]]
    assert received == (sent[:1] + sent[:0:-1] if is_stock else sent)


def note_copy(_, number):
    seen.append(b"%d" % number)
    return seen[-1]


def test_share_dofn_between_bundles(broker, is_stock):
    with running(is_stock, note):
        send_singly(broker, 2)
    assert [count for _, count in seen] == ([1, 1] if is_stock else [1, 2])


def test_inspect_each_dofn_once(broker, is_stock, monkeypatch):
    inspected, wrap = [], common.MethodWrapper

    def counting(dofn, name):
        # Only `get_dofn_specs` asks for this method.
        inspected.extend([dofn] if name == "default_label" else [])
        return wrap(dofn, name)

    with running(is_stock, note):
        send_singly(broker, 1)
        monkeypatch.setattr(common, "MethodWrapper", counting)
        send_singly(broker, 1)
    assert bool(inspected) == is_stock


def test_inspect_each_dofn_once_reads_no_signature_again(broker, is_stock, monkeypatch):
    inspected, inspect = [], core.get_signature
    with running(is_stock, note):
        send_singly(broker, 1)
        monkeypatch.setattr(core, "get_signature", lambda f: inspected.append(f) or inspect(f))
        send_singly(broker, 1)
    assert any(isinstance(getattr(f, "__self__", None), Note) for f in inspected) == is_stock


class SetTimer(beam.DoFn):
    TIMER = userstate.TimerSpec("timer", TimeDomain.WATERMARK)
    timer = beam.DoFn.TimerParam(TIMER)

    def process(self, element, timer=timer):
        timer.set(time.time() + 3_600)
        seen.append(element)

    @userstate.on_timer(TIMER)
    def on_timer(self):
        """Not within the test."""


def test_scan_timers_only_after_a_change(broker, is_stock, monkeypatch):
    with running(is_stock, lambda messages: keyed(messages) | beam.ParDo(SetTimer())) as runner:
        send_singly(broker, 1)
        broker.await_pulls(2)
    scans, state = [], trigger.InMemoryUnmergedState
    get_timers = state.get_timers
    runner.evaluation_context.extract_all_timers()
    monkeypatch.setattr(state, "get_timers", lambda x, **y: scans.append(x) or get_timers(x, **y))
    runner.evaluation_context.extract_all_timers()
    assert bool(scans) == is_stock


def test_forget_empty_keys(broker, is_stock):
    with running(is_stock, note) as runner:
        send_singly(broker, 1)
        broker.await_pulls(2)
    assert any(step._keyed_states for step in steps_of(runner)) == is_stock
