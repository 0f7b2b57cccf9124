"""Tell the encoding of a user's text file: UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import io
import math
from typing import IO, cast

from charset_normalizer import from_bytes

UTF_8, WINDOWS_1252 = "utf_8", "cp1252"
_STRAY_BYTES = "mlhw-windows-1252"  # the name of the handler for bytes that are not UTF-8
UNKNOWN_ENCODING = "{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252: save it as UTF-8."


def detect_encoding(raw: bytes) -> str | None:
    """The name of the codec that reads all of these bytes, or None if none of ours does."""
    # The library's scoring is made for prose, and takes tables of symbols or of mixed scripts for another encoding.
    # With one byte to score and no threshold it goes by validity: a byte order mark, then UTF-8, then Windows-1252.
    match = from_bytes(
        raw, cp_isolation=_candidates(raw), steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is not None:
        return match.encoding
    return WINDOWS_1252 if _is_mixed(raw) else None


def open_text(stream: IO[bytes], encoding: str) -> IO[str]:
    """The stream as text. Windows-1252 keeps any UTF-8 within it, as in a log that two programs wrote to."""
    if encoding == WINDOWS_1252:
        return io.TextIOWrapper(stream, UTF_8, errors=_STRAY_BYTES, newline="")
    return io.TextIOWrapper(stream, encoding, errors="replace", newline="")


def _is_mixed(raw: bytes) -> bool:
    """Whether this is UTF-8 with stray bytes of Windows-1252. The UTF-8 of Á holds a byte that Windows-1252 lacks."""
    try:
        return "\0" not in raw.decode(UTF_8, _STRAY_BYTES)
    except UnicodeDecodeError:
        return False


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    failed = cast(UnicodeDecodeError, error)
    return failed.object[failed.start : failed.end].decode(WINDOWS_1252), failed.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)


def _candidates(raw: bytes) -> list[str]:
    """The encodings to try. Almost any bytes are valid UTF-16, so without a mark it needs NULs in alternate bytes."""
    even, odd = raw[0:4096:2], raw[1:4096:2]
    for high, low, unmarked in ((odd, even, "utf_16_le"), (even, odd, "utf_16_be")):
        if high.count(0) > len(high) / 3 and low.count(0) <= len(low) / 20:
            return ["utf_16", "utf_32", unmarked]
    return ["utf_16", "utf_32", UTF_8, WINDOWS_1252]
