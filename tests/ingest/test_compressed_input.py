"""A small file that inflates to gigabytes is refused by each reader, having inflated little."""

import gzip
import json
import random
import tracemalloc
import zlib

import pytest

from goodstream.accounting.events.gathered import gather
from goodstream.accounting.ledger import Ledger
from goodstream.common.compression import GZIP, ZLIB
from goodstream.ingest.logs.json_values import MAX_VALUE_CHARS
from goodstream.ingest.reader import LogError
from goodstream.protos.ledger_pb2 import LedgerState
from goodstream.storage import archive
from support.ledgers import OPTIONS, Event, write_log
from support.read_logs import open_logs, read
from support.simulated.outputs import Megatron
from support.simulated.simulator import SimulatedJob


def bomb(head, piece, wrapper=GZIP, blocks=4_000):
    """About 4 MB that inflate to 4 GB. Each block is compressed apart, so one can be repeated."""
    deflater = zlib.compressobj(wbits=wrapper)
    first, block = (
        deflater.compress(content) + deflater.flush(zlib.Z_FULL_FLUSH)
        for content in (head, piece * (2**20 // len(piece)))
    )
    return first + block * blocks


def assert_refused(read, words, most_bytes=100e6):
    tracemalloc.start()
    try:
        with pytest.raises((LogError, ValueError), match=words):
            read()
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("head", "piece", "words"),
    [
        pytest.param(b'[{"a":[', b"0,", "inflates to over 250 times", marks=pytest.mark.slow),
        (b"", b"\0", "inflates to over 250 times"),
        (archive.FIRST_LINE, b"\0", "inflates to over 250 times"),
        pytest.param(b"[", b"{},\n", "too short to be log entries", marks=pytest.mark.slow),
        pytest.param(b"", b"{}\n", "too short to be log entries", marks=pytest.mark.slow),
    ],
)
def test_a_log(path, head, piece, words):
    path.write_bytes(bomb(head, piece))
    assert_refused(lambda: list(open_logs(path).read()), words)


def test_an_object_of_the_archive():
    data = bomb(archive.FIRST_LINE, b"\0")
    assert_refused(lambda: archive.load(data), "inflates to over 250 times")


@pytest.mark.parametrize("part", ["inbox", "timeline"])
def test_a_ledger(part):
    data = bomb(b"", b"\0", ZLIB)
    state = LedgerState(version=2, **{part: data if part == "inbox" else {"recent": data}})
    assert_refused(
        lambda: Ledger("job", OPTIONS, state.SerializeToString()), "damaged: it inflates"
    )


# It shrinks some 200 times.
UNDER_THE_RATIO = random.Random(0).randbytes(2_000).hex().encode() + b"x" * (2**19 - 4_001) + b"\n"


@pytest.mark.slow
def test_a_log_under_the_ratio_is_refused_for_its_size_before_it_is_read(path):
    path.write_bytes(bomb(b"", UNDER_THE_RATIO, blocks=1_100))
    sizes = []
    with pytest.raises(LogError, match="inflates to over 1,024 MiB; if it is a log, decompress"):
        list(open_logs(path).read(sizes.append))
    assert sum(sizes) < path.stat().st_size / 10


def test_a_log_whose_start_alone_compresses_that_well_is_read(path):
    steps = Megatron().start().train(100).take().encode()
    unlike_the_start = gzip.compress(b"y" * 8_000_000 + b"\n" + steps, compresslevel=0)
    path.write_bytes(gzip.compress(UNDER_THE_RATIO * 20) + unlike_the_start)
    assert read(path)["steps_done"] == 100


@pytest.mark.parametrize("what", ["object", "object as a log", "ledger"])
def test_what_is_held_whole_has_a_lower_limit(path, what):
    wrapper = ZLIB if what == "ledger" else GZIP
    data = bomb(archive.FIRST_LINE, UNDER_THE_RATIO, wrapper, blocks=300)
    path.write_bytes(data)
    readers = {
        "object": lambda: archive.load(data),
        "object as a log": lambda: list(open_logs(path).read()),
        "ledger": lambda: Ledger(
            "job", OPTIONS, LedgerState(version=2, inbox=data).SerializeToString()
        ),
    }
    assert_refused(readers[what], "inflates to over 128 MiB", most_bytes=200e6)


@pytest.mark.slow
def test_large_events_are_archived_in_objects_under_that_limit():
    saves = (
        ("job", Event(kind=Event.CHECKPOINT_SAVE, time_micros=n * 10**6, checkpoint=checkpoint))
        for checkpoint in [{"directory": "a" * 10**6}]
        for n in range(140)
    )
    counts = [
        len(archive.load(data)) for _, data in archive.objects_of("job", gather(saves)["job"])
    ]
    assert (sum(counts), max(counts) < 128) == (140, True)


def test_what_we_write_is_read_however_well_it_compresses():
    event = Event(kind=Event.CHECKPOINT_SAVE, time_micros=1, checkpoint={"directory": "a" * 10**6})
    assert archive.load(archive.dump("job", [], [event] * 30)) == [("job", event)] * 30


@pytest.mark.parametrize("head", ['{"event_batch":[', '[{"a":['])
def test_one_huge_value_is_refused_unparsed(path, head):
    path.write_text(head + f"{'0' * 999}," * (MAX_VALUE_CHARS // 1_000 + 1) + "0]}\n")
    with pytest.raises(LogError, match=r":1: .*longer than 8,000,000 characters"):
        list(open_logs(path).read())


@pytest.mark.parametrize("indent", [None, 2])
def test_a_long_array_is_read_in_pieces(path, tmp_path, indent):
    job = SimulatedJob("job", 0).start().train(300).finish()
    entries = [entry | {"padding": "é" * 2_000} for entry in job.entries]
    text = json.dumps(entries, indent=indent)
    assert len(text) > 2**21
    path.write_bytes(gzip.compress(text.encode()))
    assert read(path) == read(write_log(tmp_path / "lines", job.entries))
    path.write_text(text[:-1] + ",\n?]")
    with pytest.raises(LogError, match=f":{text.count(chr(10)) + 2}: not valid JSON"):
        read(path)
