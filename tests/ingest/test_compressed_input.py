"""A small file that inflates to gigabytes is refused by each reader, having inflated little."""

import gzip
import json
import tracemalloc
import zlib

import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.ingest import archive
from goodstream.ingest.json_values import MAX_VALUE_CHARS
from goodstream.ingest.reader import LogError
from goodstream.protos.compression import GZIP, ZLIB
from goodstream.protos.ledger_pb2 import LedgerState
from support.ledgers import OPTIONS, Event, write_log
from support.read_logs import open_logs, read
from support.simulator import SimulatedJob


def bomb(head, piece, wrapper=GZIP):
    """About 4 MB that inflate to 4 GB. Each block is compressed apart, so one can be repeated."""
    deflater = zlib.compressobj(wbits=wrapper)
    first, block = (
        deflater.compress(content) + deflater.flush(zlib.Z_FULL_FLUSH)
        for content in (head, piece * (2**20 // len(piece)))
    )
    return first + block * 4_000


def assert_refused(read, words):
    tracemalloc.start()
    try:
        with pytest.raises((LogError, ValueError), match=words):
            read()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("head", "piece", "words"),
    [
        (b'[{"a":[', b"0,", "inflates to over 250 times"),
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
