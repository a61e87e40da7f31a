"""Ways to damage a valid input: by its bytes, or by its structure so that it still parses."""

import json
import math
import re

_WHOLE = [0, 1, -1, 2, 255, 10**6, 2**31 - 1, 10**12, 1_780_000_000_000, 7 * 10**15, 2**63 - 1]
_REAL = [0.0, -1.0, 0.5, 1e-320, 7e9, 1e18, 1e308, math.inf, math.nan]
_TEXTS = ["", " ", "a", "::", "../..", "<b>", "%s{}", "\0", "\n", "é٣²", "eval", "9" * 5_000]
_VALUES = [*_WHOLE, *_REAL, *_TEXTS, 10**400, "\ud800", None, True, [], {}, [[]], [None], {"": {}}]
_TOKENS = [
    *(str(each).encode() for each in (*_WHOLE, *_REAL, *_TEXTS, "1e999", "9999", "00", "1,5")),
    *(bytes([byte]) for byte in b"\"'\\[]{}()<>&,.:=*\r\xff"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"[" * 3_000, b'{"a":' * 3_000, b"(" * 3_000),
]


def of_bytes(chance, data):
    start = chance.randint(0, len(data))
    end = min(start + chance.choice([0, 1, 2, 8, 80]), len(data))
    numbers = list(re.finditer(rb"\d+(?:\.\d+)?", data[:20_000]))
    lines = data.splitlines(keepends=True)
    match chance.randrange(8):
        case 0:
            return data[:start]
        case 1:
            middle = chance.randbytes(end - start)
        case 2:
            # A long run shows a pattern that backtracks.
            middle = data[start:end][:8] * chance.choice([0, 2, 20_000])
        case 3 if lines:
            lines.insert(chance.randint(0, len(lines)), chance.choice(lines))
            del lines[chance.randrange(len(lines))]
            return b"".join(lines)
        case 4 | 5 if numbers:
            (start, end), middle = chance.choice(numbers).span(), chance.choice(_TOKENS)
        case 6 if numbers:
            start, end = chance.choice(numbers).span()
            middle = bytes(chance.choices(b"0123456789", k=end - start))
        case _:
            middle = chance.choice(_TOKENS)
    return data[:start] + middle + data[end:]


def of_json(chance, data):
    """Of one value a line."""
    try:
        values = [json.loads(line) for line in data.splitlines()]
    except (ValueError, RecursionError):
        return data
    places, holders = [], [values]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                holders.append(holder[key])
    if places:
        holder, key = chance.choice(places)
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(_VALUES)
    return "".join(json.dumps(each) + "\n" for each in values).encode()


def of_message(kind):
    """For a serialized message of that class."""

    def mutate(chance, data):
        try:
            root = message = kind.FromString(data)
            while True:
                fields = [field for field, _ in message.ListFields()]
                is_any = not fields or chance.random() < 0.2
                nested = [field for field in fields if field.message_type]
                field = chance.choice(message.DESCRIPTOR.fields if is_any else fields + nested * 3)
                value = getattr(message, field.name)
                if chance.random() < 0.1:
                    message.ClearField(field.name)
                elif hasattr(value, "DESCRIPTOR"):
                    message = value
                    continue
                elif hasattr(value, "keys"):
                    del value[chance.choice(sorted(value))]
                elif field.message_type:
                    message = chance.choice(value)
                    continue
                elif hasattr(value, "append"):
                    index = chance.randrange(len(value))
                    value[index] = _another(chance, value[index])
                else:
                    setattr(message, field.name, _another(chance, value))
                return root.SerializeToString(deterministic=True)
        except Exception:  # It is no message any more, or the field cannot hold that value.
            return data

    return mutate


def _another(chance, value):
    if isinstance(value, bytes):
        return of_bytes(chance, value)
    if isinstance(value, int) and chance.random() < 0.5:
        return type(value)(value + chance.randint(-3, 30) * chance.choice([1, 1, 10**4, 10**8]))
    return chance.choice({int: _WHOLE, float: _REAL, str: _TEXTS, bool: [not value]}[type(value)])
