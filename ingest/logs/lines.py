"""Blocks of bytes as text that ends at the end of a line."""

import codecs
import io
import json

MAX_LINE_CHARS = 2**26


class Lines:
    """Every kind of line end becomes a newline. Bytes that are not text become surrogates."""

    def __init__(self, head: bytes) -> None:
        # A log that was truncated under its writer begins with zeros, which are not UTF-32.
        encoding = json.detect_encoding(head) if any(head[:4]) else "utf-8"
        decoder = codecs.getincrementaldecoder(encoding)(errors="surrogateescape")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._pieces: list[str] = []
        self._chars = 0

    def feed(self, block: bytes) -> str:
        """The lines that the block completes, or the first part of one that is far too long."""
        text = self._decoder.decode(block)
        end = text.rfind("\n") + 1
        if not end and self._chars < MAX_LINE_CHARS:
            self._pieces.append(text)
            self._chars += len(text)
            return ""
        lines = "".join([*self._pieces, text[:end]])
        self._pieces, self._chars = [text[end:]], len(text) - end
        return lines

    def rest(self) -> str:
        """The last line, which has no end unless that is a lone carriage return."""
        _, flags = self._decoder.getstate()
        return "".join(self._pieces) + "\n" * (flags & 1)


class NumberedText:
    """The newest block of a file's text, and the numbers that its lines have in the file."""

    def __init__(self, file_name: str) -> None:
        self.text = ""
        self._file_name = file_name
        self._offset, self._line = 0, 1

    def move_on(self, text: str) -> None:
        self.line_at(len(self.text))
        self.text, self._offset = text, 0

    def line_at(self, offset: int) -> int:
        """It counts from the offset of the last call, so that a file is counted only once."""
        count = self.text.count("\n", *sorted((self._offset, offset)))
        self._line += count if offset > self._offset else -count
        self._offset = offset
        return self._line

    def place(self, line: int) -> str:
        return f"{self._file_name}, line {line}"
