"""A small pytest suite whose durations the demo publishes."""

import hashlib
import random
import zlib


def test_sorting_orders_numbers() -> None:
    numbers = random.sample(range(200_000), 200_000)
    assert sorted(numbers) == list(range(200_000))


def test_compression_loses_nothing() -> None:
    data = random.randbytes(4_000_000)
    assert zlib.decompress(zlib.compress(data)) == data


def test_a_key_depends_on_its_salt() -> None:
    keys = {hashlib.pbkdf2_hmac("sha256", b"secret", salt, 150_000) for salt in (b"a", b"b")}
    assert len(keys) == 2
