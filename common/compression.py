"""Compressed data, which must not be able to fill the memory."""

import zlib

# zlib's names for its two wrappers.
ZLIB, GZIP = zlib.MAX_WBITS, 16 + zlib.MAX_WBITS

# Logs shrink some tenfold, and one thing over and over a thousandfold.
_MAX_RATIO = 250
_ANY_RATIO_BYTES = 2**24
_READ_BYTES = 2**12
# An archive object or a part of a ledger is held whole. A million events take some 10 MB.
MAX_OBJECT_BYTES = 2**27
# A log is read in blocks, so this bounds the time that it takes and the steps that it holds.
MAX_LOG_BYTES = 2**30


def check_growth(read_bytes: int, inflated_bytes: int, most_bytes: int) -> None:
    """Raises ValueError if what has been read so far has inflated too much."""
    if inflated_bytes > _ANY_RATIO_BYTES + _MAX_RATIO * read_bytes:
        raise ValueError(f"it inflates to over {_MAX_RATIO} times its size")
    if inflated_bytes > most_bytes:
        raise ValueError(f"it inflates to over {most_bytes // 2**20:,} MiB")


def inflate(data: bytes, wrapper: int = ZLIB) -> bytes:
    """Raises ValueError if the data is damaged, or inflates too much."""
    inflater, pieces, size = zlib.decompressobj(wrapper), [], 0
    for start in range(0, len(data), _READ_BYTES):
        try:
            pieces.append(inflater.decompress(data[start : start + _READ_BYTES]))
        except zlib.error as error:
            raise ValueError(str(error)) from None
        size += len(pieces[-1])
        check_growth(start + _READ_BYTES, size, MAX_OBJECT_BYTES)
        if inflater.unused_data:
            raise ValueError("other bytes follow the compressed data")
    if not inflater.eof:
        raise ValueError("the compressed data is cut off")
    return b"".join(pieces)


def deflate(content: bytes, wrapper: int = ZLIB) -> bytes:
    """What `inflate` takes, up to its limit. The same content gives the same bytes."""
    data = zlib.compress(content, wbits=wrapper)
    if len(content) > _ANY_RATIO_BYTES:
        try:
            inflate(data, wrapper)
        except ValueError:
            # This gains at most eightfold.
            deflater = zlib.compressobj(wbits=wrapper, strategy=zlib.Z_HUFFMAN_ONLY)
            return deflater.compress(content) + deflater.flush()
    return data
