"""The reason and the evidence that the recorder publishes for an exception."""

import contextlib
import pickle
import random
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
    scope = {"inner": lambda: pickle.loads(b"")}
    for file in reversed(files):
        scope = {"inner": eval(compile("lambda: inner()", file, "eval"), scope)}
    try:
        scope["inner"]()
    except EOFError as error:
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


def test_the_evidence_is_the_telling_line_or_else_the_error_and_its_place(told):
    assert told(RuntimeError("NCCL error\nGPU 3: Xid 79\nmore")).evidence == "GPU 3: Xid 79"
    plain = told(ValueError("\n\x1b[31mbad\x1b[0m \x07shape\nmore")).evidence
    assert plain.startswith("ValueError: bad \\x07shape (test_reasons.py:")
    assert len(told(ValueError("word " * 1_000_000)).evidence) == 200


def test_an_error_that_cannot_be_printed_keeps_its_type(told):
    class Odd(Exception):
        def __str__(self):
            raise TypeError

    assert told(Odd()).evidence.startswith("Odd")


def test_a_peers_departure_is_a_consequence(told):
    assert told(RuntimeError("[gloo/tcp/pair.cc:553] Connection closed by peer")).is_consequence
    assert not told(ConnectionResetError("Connection reset by peer")).is_consequence


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("GET https://s.io/b/o?X-Goog-Credential=a&X-Goog-Signature=S3CR3T: 403", "s.io/b/o"),
        ("Max retries exceeded with url: /b/o?sv=2020&sig=S3CR3T (Caused by", "Caused by"),
        ("cannot reach postgres://ann:S3CR3T@db:5432/runs", "@db:5432/runs"),
        ("cannot reach redis://:a/b@S3CR3T@db", "@db"),
        ("cannot reach redis://:p@ss/S3CR3T@db", "@db"),
        ("set DB_PASS=S3CR3T HF_AUTH=S3CR3T again", "again"),
        ("bad aKqlrXUtnFEMI/S3CR3TG/bPxRfiCYQWMZPLEKAB given", "given"),
        ("404 from https://chat.io/services/T0000000/B0000000/S3CR3T", "chat.io"),
        ("login failed: password=S3CR3T user=ann", "user=ann"),
        ("bad password 'a S3CR3T' for ann", "for ann"),
        ("{'api_key': 'a S3CR3T', 'lr': 3}", "'lr': 3"),
        ("WANDB_API_KEY: S3CR3T was refused", "was refused"),
        ("{'Authorization': 'Bearer S3CR3T'} refused", "refused"),
        ("Authorization: Bearer S3CR3T refused", "refused"),
        ("hf_access_token=S3CR3T is wrong", "is wrong"),
        ("run --hf-token S3CR3T --steps 3", "--steps 3"),
        (str(subprocess.CalledProcessError(1, ["login", "--password", "S3CR3T"])), "login"),
        ("bad hf_S3CR3Tabcdefghijklmnop given", "given"),
        ("bad ya29.S3CR3T-a_b given", "given"),
        ("bad 0123456789abcdef0123456789S3CR3T given", "given"),
        ("x " * 88 + "hf_S3CR3Tabcdefghijklmnop", "x x"),
    ],
)
def test_a_secret_is_blanked(told, message, kept):
    evidence = told(Exception(message)).evidence
    assert ("S3CR3T" in evidence, kept in evidence) == (False, True), evidence


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens=4096 exceeds the tokenizer: 2048",
        "pad_token: None is invalid, set eos_token=</s>",
        "Unexpected token: foo",
        "no gs://bucket/runs/llama3-70b/checkpoints/12000/items/manifest.ocdbt",
        "is it installed? See https://docs.io/page for more",
    ],
)
def test_what_is_no_secret_stays(told, message):
    assert message in told(Exception(message)).evidence


def test_any_text_gives_one_short_line(told):
    rng = random.Random(0)
    pieces = ["://", "@", "?", "/", "token=", "'", '"', "--", "a", "1", " ", "\n", "\ud800", "\0"]
    for _ in range(30):
        evidence = told(Exception("".join(rng.choices(pieces, k=rng.choice([9, 3_000]))))).evidence
        assert evidence.isprintable()
        assert 0 < len(evidence) <= 200


def test_an_error_that_cannot_be_printed_still_passes_and_ends_the_job(settings, path):
    class Unprintable(Exception):
        __str__ = None

    with pytest.raises(Unprintable), goodput_job(settings):
        raise Unprintable
    assert story(read_events(path)) == ["JOB_START", "FAILED"]
