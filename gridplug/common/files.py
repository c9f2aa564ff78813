"""Input files: size limits, text decoding and content hashes."""

import codecs
import hashlib
from collections.abc import Sequence
from pathlib import Path

from gridplug.errors import InputError

# Unrestricted detection decodes a short Windows-1252 file as Big5.
_ENCODINGS = ("utf_8", "utf_16", "cp1252")


def raise_if_larger(path: Path, max_bytes: int) -> None:
    """Raise `InputError` if the file at `path` has more than `max_bytes`."""
    if (size_bytes := path.stat().st_size) > max_bytes:
        raise InputError(f"{path}: the file has {size_bytes:,} bytes; the limit is {max_bytes:,}")


def read_text(path: Path, encodings: Sequence[str] = _ENCODINGS) -> str:
    """Decode with the first valid of `encodings`, with LF line endings and no byte-order mark."""
    return read_utf8_bytes(path, encodings).decode()


def read_utf8_bytes(path: Path, encodings: Sequence[str] = _ENCODINGS) -> bytes:
    """Return `read_text(path)` encoded as UTF-8, without re-encoding a file that already is."""
    from charset_normalizer import from_bytes

    # The library's plausibility score rejects symbol-heavy text and ranks Windows-1252 above some
    # valid UTF-8, so accept every encoding that decodes and rank them by `encodings`.
    matches = from_bytes(
        path.read_bytes(),
        cp_isolation=list(encodings),
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    if not matches:
        raise InputError(f"{path}: the file is not UTF-8, UTF-16 or Windows-1252 text")
    match = min(matches, key=lambda match: encodings.index(match.encoding))
    data = bytes(match.raw) if match.encoding == "utf_8" else str(match).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
