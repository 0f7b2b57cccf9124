"""Tell the encoding of a user's text file: UTF-8, UTF-16, UTF-32 or Windows-1252."""

import math

from charset_normalizer import from_bytes

UTF_8, WINDOWS_1252 = "utf_8", "cp1252"
UNKNOWN_ENCODING = "{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252: save it as UTF-8."


def detect_encoding(raw: bytes) -> str | None:
    """The name of the codec that reads all of these bytes, or None if none of ours does."""
    # The library's scoring is made for prose, and takes tables of symbols or of mixed scripts for another encoding.
    # With one byte to score and no threshold it goes by validity: a byte order mark, then UTF-8, then Windows-1252.
    match = from_bytes(
        raw, cp_isolation=_candidates(raw), steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return None if match is None else match.encoding


def _candidates(raw: bytes) -> list[str]:
    """The encodings to try. Almost any bytes are valid UTF-16, so without a mark it needs NULs in alternate bytes."""
    even, odd = raw[0:4096:2], raw[1:4096:2]
    for high, low, unmarked in ((odd, even, "utf_16_le"), (even, odd, "utf_16_be")):
        if high.count(0) > len(high) / 3 and low.count(0) <= len(low) / 20:
            return ["utf_16", "utf_32", unmarked]
    return ["utf_16", "utf_32", UTF_8, WINDOWS_1252]
