"""Each parser of ours, with valid inputs, and with what is then done with its result."""

import bz2
import gzip
import json
import lzma
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from unittest import mock

from goodstream.accounting.events.gathered import gather
from goodstream.accounting.ledger import Ledger
from goodstream.analysis.grouping import usage_by
from goodstream.analysis.metrics import suite_values
from goodstream.analysis.past import BucketPast, LogsPast
from goodstream.analysis.prices import Prices
from goodstream.analysis.tables import usage_rows
from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.context import run_context
from goodstream.ci.gate.policy import Policy, load_policy
from goodstream.ci.junit import properties
from goodstream.ci.junit.plans import Plan, absence
from goodstream.ci.junit.report import read_junit_file
from goodstream.ci.plugin.durations import read_durations
from goodstream.cli.arguments import parse_windows
from goodstream.cli.errors import UsageError
from goodstream.common.periods import Period, parse_period
from goodstream.dashboard.pages import live_page
from goodstream.ingest.decode import decode
from goodstream.ingest.logs.files import zstd
from goodstream.ingest.logs.text.formats import PATTERN_EXAMPLE, pattern_format
from goodstream.ingest.logs.times import zone_named
from goodstream.ingest.reader import LogError
from goodstream.ingest.replay import Replay
from goodstream.ingest.schedulers import pods
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.scheduler_day import SchedulerDay, by_day
from goodstream.pipeline.second_pipeline import sender_of
from goodstream.pipeline.suites import SuiteHistory
from goodstream.protos.archive_pb2 import AllocationDay, ArchivedEvents
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.protos.tensorboard_pb2 import BoardEvent
from goodstream.protos.wandb_pb2 import WandbRecord
from goodstream.storage import archive, event_file, layout
from goodstream.storage.bucket import BucketError, open_bucket
from goodstream.storage.results import Results
from goodstream.storage.snapshots import parse_snapshot
from goodstream.storage.stored_settings import StoredSettings, parse_settings
from goodstream.storage.watch_memory import load_memory
from goodstream.trainers.config import GoodputConfig
from goodstream.trainers.delivery import link
from goodstream.trainers.delivery.spool import SpoolError, deliver
from goodstream.trainers.failures import from_exception
from goodstream.trainers.identity import names
from goodstream.trainers.job_settings import job_settings
from goodstream.trainers.launcher import frames
from goodstream.trainers.launcher.launch import Launch
from goodstream.trainers.launcher.relay import Relay
from support import mutations
from support.ci import START, case, junit, shard
from support.ledgers import OPTIONS, batch, event, events_of, settings
from support.read_logs import open_logs
from support.simulated.metrics import Trainer, framed
from support.simulated.outputs import (
    HuggingFace,
    LlamaFactory,
    MaxText,
    Megatron,
    OldMegatron,
    QuietHuggingFace,
    Titan,
    traceback,
)
from support.simulated.ranks import RankedJob, only
from support.simulated.schedulers import MIDNIGHT, pod, pod_list, row, sacct_job, sacct_text, status
from support.simulated.simulator import EPOCH, SimulatedJob

FORMATS = Path(__file__).parents[1] / "formats"


@dataclass
class Parser:
    """`read` takes the input and a scratch folder, and may raise only `refusal`."""

    read: Callable
    refusal: type | tuple
    samples: list
    # A mutation that keeps the input's structure.
    reshape: Callable = mutations.of_bytes


def _file(folder, data, name="input"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _text(data):
    """As Python decodes arguments and variables, which hold no zeros."""
    return os.fsdecode(data.replace(b"\0", b""))


def _stored(*names):
    return [(FORMATS / name).read_bytes() for name in names]


def _count(events):
    replay = Replay(events)
    list(replay.ledgers(replay.last_event_seconds(), OPTIONS))


def _log(data, folder, **options):
    _count(open_logs(_file(folder, data), **options).read())


def _line(data):
    return event_file.format_line("job", data)


def _board(data, folder):
    """Events get their checksums after the damage, or the reader would pass over them."""
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (folder / "board").open("wb") as file:
        for index, record in enumerate(_BOARD):
            RecordWriter(file).write(record)
            if index == len(data) % len(_BOARD):
                RecordWriter(file).write(data)
    _count(open_logs(folder / "board").read())


def _framed_board():
    from io import BytesIO

    from tensorboard.summary.writer.record_writer import RecordWriter

    file = BytesIO()
    for record in _BOARD:
        RecordWriter(file).write(record)
    return file.getvalue()


def _wandb_record(data, folder):
    """Likewise."""
    records = list(_WANDB)
    records.insert(len(data) % len(records), data)
    _log(framed(records), folder)


def _message(data, _):
    if found := decode(data, _JOB.now).batch:
        is_ci = found.HasField("ci_shard")
        account = SuiteHistory("unit", OPTIONS) if is_ci else JobAccount("job", OPTIONS)
        account.add(found)
        account.tick(_JOB.now)
        type(account)("job", OPTIONS, account.dump())
        if not is_ci:
            account.write_history(lambda *_: True)


def _ledger(data, _):
    ledger = Ledger("job", OPTIONS, data)
    try:
        ledger.curves([3_600], 10)
        ledger.tick(_JOB.now + 60)
    except ValueError as error:
        raise AssertionError("the damage was not seen when the ledger was loaded") from error


def _baseline(data, _):
    histories = load_baseline(data)
    try:
        load_baseline(dump_baseline(histories))
    except ValueError as error:
        raise AssertionError("it was read, and cannot be written and read again") from error


def _totals(data, folder):
    _file(folder, data, layout.totals("job", EPOCH))
    past = BucketPast(Results(str(folder)))
    past.results.history_begins()
    days = list(past.job_days(Period()))
    for by in "job", "cause", "reason", "host", "label:team":
        json.dumps([each.as_dict() for each in usage_by(days, (by,))], allow_nan=False)


def _object(name, *pages):
    """One that is damaged costs a notice on the page."""

    def read(data, folder):
        _file(folder, data, name)
        for page in pages:
            live_page(Results(str(folder)), page, {"name": "job"} if page == "job" else {}, {})

    return Parser(read, (), _stored(f"v1/bucket/{name}"), mutations.of_json)


def _memory(data, folder):
    _file(folder, data)
    load_memory(open_bucket(str(folder)), "input", lambda _: None)


def _ranked():
    job = RankedJob(3).train(12, only(1), seconds=8)
    sizes = settings(EPOCH, chips=3, tokens_per_step=9, flops_per_step=9, peak_flops_per_chip=9)
    job.events += [sizes, event(EPOCH + 50, "LOSS_DIVERGED")]
    return batch(job.finish().events).SerializeToString()


def _sent(batch):
    return link.as_line(link.EVENTS, batch)


def _launcher(data, folder):
    """Whatever a trainer sends, the launcher lives to publish the end."""
    config = GoodputConfig(goodput_destination=folder / "events", goodput_spool_dir="off")
    relay, finished = Relay(), threading.Event()
    relay.start(lambda: Launch(config, ["job"], 1, relay.address))
    with socket.socket(socket.AF_UNIX) as trainer, suppress(ConnectionError):
        trainer.connect(relay.address)
        trainer.sendall(data)
    relay.stop(lambda launch: launch.finish(0, 0) or finished.set())
    relay.close()
    assert finished.is_set()


def _settings(data, _):
    variables = dict(line.partition("=")[::2] for line in _text(data).split("\n"))
    with mock.patch.dict(os.environ, {k: v for k, v in variables.items() if k}):
        config = GoodputConfig()
    try:
        job_settings(config).SerializeToString()
    except ValueError as error:
        raise AssertionError("it was accepted, and cannot be published") from error


def _command_line(data, _):
    words = _text(data).split(" ")
    EventBatch(job=names.of_command(words))


def _github_event(data, folder):
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(_file(folder, data))}
    run_context(variables, Policy(), START)


def _error_text(data, _):
    from_exception(OSError(_text(data)))


def _output(kind):
    output = kind(target=12).start().train(4).save(3).evaluate(5).train(2)
    output.say(*traceback("RuntimeError: CUDA out of memory")).wait(60)
    return output.start(resumed=4).train(8).finish().take().encode()


def _json_lines(values):
    return "".join(json.dumps(each) + "\n" for each in values).encode()


def _ledger_of(events):
    ledger = Ledger("job", OPTIONS)
    ledger.add(batch(events))
    ledger.tick(_JOB.now)
    return ledger.dump()


_JOB = SimulatedJob("job", 0, step_seconds=900.0).start().train(6, save_every=3).evaluate(60)
_JOB.crash(400).start(3).train(5).finish()
_FAILURE = {"reason": "hang", "evidence": "in run", "host": "h"}
_EVENTS = [
    settings(EPOCH, labels={"team": "a"}, windows_seconds=[60], heartbeat_micros=10**6, chips=8),
    *events_of(_JOB),
    event(EPOCH + 99, "FAILURE", failure=_FAILURE),
    event(EPOCH + 99, "COMPILATION", duration_micros=10**6),
    event(EPOCH + 999, "STEP_DONE", step=0),
    event(EPOCH + 999, "SLICE_COUNTS", slices={"active": 1, "available": 2, "total": 2}),
]
_BATCH = batch(_EVENTS, start_id=7).SerializeToString(deterministic=True)
_SHARD = EventBatch(version=1, ci_shard=shard(0, {"a": 1, "b": 2}, not_passed=["c"]))
_EXPORT = [{"jsonPayload": entry, "logName": "projects/p/logs/l"} for entry in _JOB.entries]
(_PART,) = gather(("job", each) for each in _EVENTS)["job"].parts(10**6, 2**42)
_ARCHIVED = archive.dump("job", _PART.series, _PART.others)
_BOARD = [
    BoardEvent(wall_time=EPOCH + n, step=n, summary={"values": [value]}).SerializeToString()
    for n, value in enumerate(
        [
            {"tag": b"steps/text_summary", "tensor": {"dtype": 7, "strings": [b"9"]}},
            *[{"tag": b"loss", "number": 2}] * 5,
            {"tag": b"eval/runtime", "number": 1},
            {"tag": b"train/train_runtime", "number": 1},
        ]
    )
]
_TRAINED = Trainer(eval_steps=20).train(40).finish().wandb().say("KeyboardInterrupt").exit(1)
_WANDB = _TRAINED.add(environment={"gpu_count": 1, "slurm": {"gpus_on_node": "1"}}).records
_HISTORY = [{"_step": n, "_timestamp": EPOCH + n, "_runtime": n, "loss": 2} for n in range(5)]
_TRAINER_LOG = [
    {"current_steps": n, "total_steps": 4, "epoch": 1, "elapsed_time": f"0:0{n}:00", loss: 2}
    for n, loss in [(1, "loss"), (2, "loss"), (2, "eval_loss"), (1, "loss"), (4, "total_tokens")]
]
_STEP_LINES = b"2026-01-31 09:00:01 step 1\n2026-01-31 09:00:02.5 step 2\n"
_PROPERTIES = "".join(
    f"<property name='{name}' value='{value}'/>"
    for name, value in [
        (properties.PLAN, "shard 1/2 of plan ab"),
        (properties.COMPILE_SECONDS, "0.5"),
        (properties.FIXTURE_SECONDS, "0.25"),
        (properties.RETRY_SECONDS, "1"),
    ]
)
_JUNIT = junit(case("a", 2.5, _PROPERTIES), case("b", "1,234.5"), case("c", 1, "<failure/>"))
_POLICY = b"""[tool.goodstream.gate]
test_ratio = 1.5
report_only_flavors = ["cpu"]
modules."tests.a" = {test_seconds = 30}
"""
_VARIABLES = b"""GOODSTREAM_RUN_NAME=run
GOODSTREAM_DESTINATION=projects/p/topics/t
GOODSTREAM_LABELS={"team": "a", "tier": 2}
M_ROLLING_WINDOWS_SECONDS=[60, 600]
GOODSTREAM_EXCLUDED_CAUSES=eval,OTHER
GOODSTREAM_UPLOAD_INTERVAL_SECONDS=0.5
GOODSTREAM_CHIPS=8"""
_FRAMES = b'offer 1 2 3 4\nThread 0x0000000000000003:\n  File "a.py", line 7 in run\n\n'
_ERROR = b"OSError: https://me:pw@host/a?sig=1 --token abc password='x' loss is NaN, out of memory"
_of_batch, _of_json = mutations.of_message(EventBatch), mutations.of_json

_ROWS = [
    row("4_[1-3]", 0, None, 9),
    row(10, 0, 5, 90, "NODE_FAIL", nodes="n[1-2]"),
    row("10.0", 5, 5, 9),
]
_SACCT_JOB = sacct_job(10, 0, 5, 90, "FAILED", is_new=True)
_POD = pod("a", 0, "Job/a", node="n1") | {"status": status(5, 90, 143, disruption="Evicted")}
(_ALLOCATION,) = pods.allocations_in(_POD)
_ALLOCATIONS = EventBatch(version=1, allocations=[_ALLOCATION]).SerializeToString()


def _scheduler(data, folder):
    logs = open_logs(_file(folder, data), zone=UTC)
    replay = Replay(logs.read(), logs.zones, logs.allocations)
    list(replay.unmonitored(None))
    rows = usage_rows(LogsPast(replay).job_days(Period()), ("host",), Prices(["1"]))
    json.dumps(list(rows), allow_nan=False)


def _day(data, folder):
    if decoded := decode(data, MIDNIGHT + 100).batch:
        for day, message in by_day(decoded):
            account = SchedulerDay(day, OPTIONS)
            account.add(EventBatch.FromString(message))
            SchedulerDay(day, OPTIONS, account.dump())


PARSERS = {
    "text log": Parser(_log, LogError, list(map(_output, (Megatron, OldMegatron, Titan, MaxText)))),
    "Hugging Face's output": Parser(
        _log, LogError, list(map(_output, (HuggingFace, QuietHuggingFace, LlamaFactory)))
    ),
    "log in bzip2, xz or zstd": Parser(
        _log, LogError, [each.compress(_output(Titan)) for each in (bz2, lzma, zstd)]
    ),
    "text log by --pattern": Parser(
        lambda data, folder: _log(data, folder, format=pattern_format(PATTERN_EXAMPLE)),
        LogError,
        [_STEP_LINES * 2],
    ),
    "JSON log": Parser(
        _log, LogError, [_json_lines(_JOB.entries), _json_lines([_EXPORT])], _of_json
    ),
    "gzipped log": Parser(_log, LogError, [gzip.compress(_output(Titan), mtime=0), _ARCHIVED]),
    "TensorBoard file": Parser(_log, LogError, [_framed_board()]),
    "TensorBoard event": Parser(_board, LogError, _BOARD, mutations.of_message(BoardEvent)),
    "W&B run file": Parser(_log, LogError, [framed(_WANDB)]),
    "W&B record": Parser(_wandb_record, LogError, _WANDB, mutations.of_message(WandbRecord)),
    "W&B history": Parser(_log, LogError, [_json_lines(_HISTORY)], _of_json),
    "trainer_log.jsonl": Parser(_log, LogError, [_json_lines(_TRAINER_LOG)], _of_json),
    "sacct's text": Parser(_scheduler, LogError, [sacct_text(_ROWS).encode()]),
    "sacct's JSON": Parser(_scheduler, LogError, [_json_lines([{"jobs": [_SACCT_JOB]}])], _of_json),
    "pods": Parser(_scheduler, LogError, [_json_lines([pod_list([_POD])])], _of_json),
    "allocations' message": Parser(_day, (), [_ALLOCATIONS], _of_batch),
    "allocations of a day": Parser(
        lambda data, _: SchedulerDay("", OPTIONS, gzip.compress(data)).dump(),
        ValueError,
        [AllocationDay(version=1, allocations=[_ALLOCATION]).SerializeToString()],
        mutations.of_message(AllocationDay),
    ),
    "event file": Parser(_log, LogError, [_line(_BATCH) * 2], _of_json),
    "event file's batch": Parser(lambda x, at: _log(_line(x), at), LogError, [_BATCH], _of_batch),
    "ranks' times": Parser(lambda x, at: _log(_line(x), at), LogError, [_ranked()], _of_batch),
    "message": Parser(_message, (), [_BATCH, _SHARD.SerializeToString()], _of_batch),
    "log sink's message": Parser(_message, (), [_json_lines([x]) for x in _EXPORT], _of_json),
    "spool file": Parser(
        lambda data, folder: deliver(_file(folder, data), EventBatch.SerializeToString),
        SpoolError,
        [_line(_BATCH) * 2],
        _of_json,
    ),
    "launcher's socket": Parser(_launcher, (), [b"wait\nfollower am9i\n" + _sent(_BATCH)]),
    "launcher's batch": Parser(lambda x, at: _launcher(_sent(x), at), (), [_BATCH], _of_batch),
    "launcher's frames": Parser(lambda x, _: frames.frames_in(_text(x), 3), (), [_FRAMES]),
    "archive object": Parser(lambda x, _: archive.load(x), ValueError, [_ARCHIVED]),
    "archived events": Parser(
        lambda data, folder: _log(archive.FIRST_LINE + data, folder),
        LogError,
        [gzip.decompress(_ARCHIVED).removeprefix(archive.FIRST_LINE)],
        mutations.of_message(ArchivedEvents),
    ),
    "ledger": Parser(_ledger, ValueError, [_ledger_of(_EVENTS)]),
    # Damage that gets past the loading of these is seen at a later tick, or never.
    "ledger without a checksum": Parser(
        lambda data, _: Ledger("job", OPTIONS, data),
        ValueError,
        _stored("v1/bucket/ledgers/job.pb", "v2/ledger.pb"),
        mutations.of_message(LedgerState),
    ),
    "totals": Parser(
        _totals, BucketError, _stored("history/totals/day=2026-05-28/job.jsonl"), _of_json
    ),
    "job snapshot": _object("jobs/job.json", "", "job"),
    "suite snapshot": Parser(
        lambda data, _: list(suite_values(parse_snapshot(SuiteSnapshot, data))),
        ValueError,
        _stored("v1/bucket/suites/unit.json"),
        _of_json,
    ),
    "heartbeat": _object("health.json", ""),
    "watcher's memory": Parser(_memory, BucketError, _stored("v1/watcher.json"), _of_json),
    "stored settings": Parser(
        lambda data, _: parse_settings(data),
        ValueError,
        [StoredSettings(archive_days=400).model_dump_json().encode()],
        _of_json,
    ),
    "announcement": Parser(
        lambda data, _: sender_of(data.decode(errors="replace"), "events"),
        (),
        [b'{"goodstream_pipeline":"0a1b","subscription":"events"}'],
        _of_json,
    ),
    "baseline": Parser(_baseline, ValueError, _stored("v1/bucket/baselines/unit.json"), _of_json),
    "durations": Parser(
        lambda data, folder: read_durations(_file(folder, data)).of_tests(["m.py::a"]),
        ValueError,
        [b'{"unit::m.a": 1.5, "m.py::a": 2}', b'[["m.py::a", 2]]'],
        _of_json,
    ),
    "JUnit": Parser(lambda x, at: read_junit_file(_file(at, x)), ValueError, [_JUNIT.encode()]),
    "shard plan": Parser(
        lambda data, _: absence([Plan.parse(_text(data))]), ValueError, [b"shard 1/2 of plan ab"]
    ),
    "gate policy": Parser(lambda x, at: load_policy(_file(at, x)), ValueError, [_POLICY]),
    "GitHub's event": Parser(
        _github_event, (), [b'{"repository":{"default_branch":"a"}}'], _of_json
    ),
    "settings": Parser(_settings, ValueError, [_VARIABLES]),
    "command line": Parser(_command_line, (), [b"python -m train.py run_name=a --run_name b"]),
    "error text": Parser(_error_text, (), [_ERROR]),
    "time": Parser(
        lambda data, _: parse_period(_text(data), None).in_words(),
        ValueError,
        [b"2026-01-31T09:00:00+01:00", b"2026-01-31", b"36h", b"1780000000.5"],
    ),
    "--windows": Parser(lambda data, _: parse_windows(_text(data)), UsageError, [b"90,1.5h,5d"]),
    "--timezone": Parser(lambda data, _: zone_named(_text(data)), ValueError, [b"Etc/GMT+1"]),
    "--pattern": Parser(
        lambda x, _: pattern_format(_text(x)), ValueError, [PATTERN_EXAMPLE.encode()]
    ),
}
