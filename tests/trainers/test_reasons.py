"""The reason and the evidence that the recorder publishes for an exception."""

import contextlib
import re
import subprocess

import pytest

from goodstream.trainers import goodput_job
from support.trainers import Event, of_kind, read_events, story


@pytest.fixture
def told(settings, path):
    def told(error):
        with contextlib.suppress(type(error)), goodput_job(settings):
            raise error
        return of_kind(read_events(path), Event.FAILURE)[-1].failure

    return told


def caused(error, cause):
    error.__cause__ = cause
    return error


def raised_in(*files):
    """An error with those frames, outermost first."""
    scope = {"inner": None}
    for file in reversed(files):
        scope = {"inner": eval(compile("lambda: inner()", file, "eval"), scope)}
    try:
        scope["inner"]()
    except TypeError as error:
        return error


JaxRuntimeError = type("JaxRuntimeError", (Exception,), {})
NO_SPACE = OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), "out_of_memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out_of_memory"),
        (JaxRuntimeError("RESOURCE_EXHAUSTED: Error loading program"), "out_of_memory"),
        (OSError("429 RESOURCE_EXHAUSTED: Quota exceeded for reads a minute"), "exception"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "hardware"),
        (RuntimeError("NCCL error\nLast error:\nuncorrectable NVLink error detected"), "hardware"),
        (ValueError("Rank 3: found NaN in local grad norm"), "numerics"),
        (ValueError("the loss is not finite"), "numerics"),
        (ValueError("cannot convert float NaN to integer"), "exception"),
        (Exception("Current loss scale already at minimum - cannot decrease scale"), "numerics"),
        (KeyError("loss_info"), "exception"),
        (RuntimeError("Watchdog caught collective operation timeout"), "collective_timeout"),
        (TimeoutError("the request timed out"), "exception"),
        (StopIteration(), "data"),
        (RuntimeError("Caught KeyError in DataLoader worker process 0."), "data"),
        (RuntimeError("PytorchStreamReader failed reading zip archive"), "checkpoint"),
        (caused(RuntimeError("PytorchStreamWriter failed writing file"), NO_SPACE), "disk_full"),
        (ExceptionGroup("two failed", [ValueError(), NO_SPACE]), "disk_full"),
        (RuntimeError("it failed:\n    except MemoryError:\nKeyError: 1"), "exception"),
        (raised_in("/lib/site-packages/orbax/checkpoint/a.py"), "checkpoint"),
        (raised_in("/lib/torch/utils/data/a.py", "/lib/orbax/checkpoint/a.py"), "data"),
        (raised_in("/lib/torch/utils/checkpoint.py", "/my/datasets/model.py"), "exception"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(2), "unknown"),
    ],
    ids=str,
)
def test_an_error_has_its_reason(told, error, reason):
    assert told(error).reason == reason


ADDRESS = "jane@example.com"
IN_A_WORKER = f"""Caught ValueError in DataLoader worker process 0.
Original Traceback (most recent call last):
  File "/data/{ADDRESS}", line 3, in __getitem__
ValueError: bad row: {ADDRESS}"""


def noted(error, note):
    error.add_note(note)
    return error


@pytest.mark.parametrize(
    ("error", "evidence"),
    [
        (ValueError(f"bad row: {ADDRESS}"), "ValueError"),
        (noted(KeyError(ADDRESS), ADDRESS), "KeyError"),
        (SystemExit(f"cannot read {ADDRESS}"), "SystemExit"),
        (MemoryError(ADDRESS), "MemoryError"),
        (ValueError(IN_A_WORKER), "ValueError: DataLoader worker"),
        (
            RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed."),
            "RuntimeError: DataLoader worker is killed by signal: Killed",
        ),
        (ValueError(f"loss of {ADDRESS} is NaN"), "ValueError: a loss or gradient is not finite"),
        (OSError(f"RESOURCE_EXHAUSTED {ADDRESS} in hbm"), "OSError: RESOURCE_EXHAUSTED"),
        (RuntimeError(f"NCCL error\nGPU 3: Xid 79 {ADDRESS}\nmore"), "RuntimeError: Xid"),
        (OSError(5, "Input/output error", ADDRESS), "OSError: Input/output error"),
        (caused(RuntimeError(ADDRESS), NO_SPACE), "OSError: No space left on device"),
        (ExceptionGroup(ADDRESS, [ValueError(ADDRESS)]), "ExceptionGroup"),
        (subprocess.CalledProcessError(1, ["login", ADDRESS]), "CalledProcessError"),
    ],
)
def test_the_evidence_is_the_type_the_signature_and_the_place(told, error, evidence):
    assert re.fullmatch(rf"{evidence} \(test_reasons\.py:\d+\)", told(error).evidence)


def test_an_error_in_a_library_is_placed_in_the_trainers_own_code_too(told):
    error = raised_in("/my/model.py", "/lib/site-packages/torch/linear.py")
    assert told(error).evidence == "TypeError (linear.py:1, from model.py:1)"


def test_an_error_that_cannot_be_printed_keeps_its_type(told):
    class Odd(Exception):
        def __str__(self):
            raise TypeError

    assert told(Odd()).evidence.startswith("Odd")


def test_a_peers_departure_is_a_consequence(told):
    assert told(RuntimeError("[gloo/tcp/pair.cc:553] Connection closed by peer")).is_consequence
    assert not told(ConnectionResetError("Connection reset by peer")).is_consequence


@pytest.mark.parametrize("peer", ["2", "/job:jax_worker/replica:0/task:2"])
def test_a_jax_peer_that_has_gone_is_named(told, peer):
    message = (
        f"UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):\n{peer}"
    )
    failure = told(JaxRuntimeError(message))
    assert (failure.reason, failure.rank, failure.host) == ("collective_timeout", 2, "")


def test_any_type_gives_one_short_line(told):
    evidence = told(type("Odd\n" * 500, (Exception,), {})()).evidence
    assert (evidence.isprintable(), len(evidence)) == (True, 200)


def test_an_error_that_cannot_be_printed_still_passes_and_ends_the_job(settings, path):
    class Unprintable(Exception):
        __str__ = None

    with pytest.raises(Unprintable), goodput_job(settings):
        raise Unprintable
    assert story(read_events(path)) == ["JOB_START", "FAILED"]
