"""The encoding of a user's text file."""

import re

_WIDE = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]


def text_encoding(sample: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252: the codec for a file that starts with `sample`.

    Of text in single bytes, the first line that is not ASCII decides. Odd bytes further down then
    cannot spoil a header.
    """
    from charset_normalizer import from_bytes

    candidates = _WIDE
    if b"\0" not in sample[:100]:
        candidates, sample = ["utf_8", "cp1252"], re.match(rb"[\0-\x7f]*[^\r\n]*", sample)[0]  # type: ignore[index]
    found = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    # Most UTF-8 is also valid Windows-1252, but not the other way round.
    best = None if "utf_8" in [x.encoding for x in found] else found.best()
    return "utf_8_sig" if best is None or best.encoding == "ascii" else best.encoding
