"""Blocks of bytes as text that ends at the end of a line."""

from goodstream.common.text import to_text

# A longer line is given in pieces. An export may be a single line of any size.
_PIECE_BYTES = 2**20
# So much of the text before a block is kept.
_LOOK_BACK_CHARS = 50_000
_NOT_ASCII = bytes(range(128, 256))


class Lines:
    def __init__(self) -> None:
        # The last line, which has no end yet.
        self.rest = b""

    def feed(self, block: bytes) -> str:
        """The lines that the block completes, or a piece of a very long one."""
        data = self.rest + block
        # A carriage return at the very end may be the first half of a line end.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end and len(data) > _PIECE_BYTES:
            # Not inside a character.
            end = len(data[:-1].rstrip(_NOT_ASCII)) or len(data)
        self.rest = data[end:]
        return as_lines(data[:end])


def as_lines(data: bytes) -> str:
    """Every kind of line end becomes a newline. Stray bytes, which logs have, become surrogates."""
    text = to_text(data, errors="surrogateescape")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class NumberedText:
    """The newest block of a file's text, and the numbers that its lines have in the file."""

    def __init__(self, file_name: str) -> None:
        self.text = self._earlier = ""
        self._file_name = file_name
        self._offset, self._line = 0, 1

    def move_on(self, text: str) -> None:
        self.line_at(len(self.text))
        self._earlier = self.before(len(self.text))
        self.text, self._offset = text, 0

    def move_to_file(self, file_name: str) -> None:
        """The next block is its first."""
        self.move_on("")
        self._file_name, self._line = file_name, 1

    def between(self, start: int, end: int) -> str:
        """The last of that text, if it is long. A negative `start` is in earlier blocks."""
        start = max(start, end - _LOOK_BACK_CHARS)
        return self.text[start:end] if start >= 0 else self._earlier[start:] + self.text[:end]

    def before(self, end: int) -> str:
        return self.between(-_LOOK_BACK_CHARS, end)

    def line_at(self, offset: int) -> int:
        """It counts from the offset of the last call, so that a file is counted only once."""
        count = self.text.count("\n", *sorted((self._offset, offset)))
        self._line += count if offset > self._offset else -count
        self._offset = offset
        return self._line

    def place(self, line: int) -> str:
        return f"{self._file_name}, line {line}"
