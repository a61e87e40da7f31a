"""The one place where a file's bytes become text. XML parsers read their own declarations."""


def to_text(data: bytes, errors: str = "strict") -> str:
    """From UTF-8, with or without a byte order mark. Raises ValueError for other bytes."""
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start:,} is not UTF-8; save the file as UTF-8") from None
