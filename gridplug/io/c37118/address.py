"""Parses "HOST:PORT" addresses."""

from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

Transport = Literal["tcp", "udp", "udp-listen"]


def parse_address(address: str) -> tuple[str, int]:
    """Return the host and the port of "HOST:PORT" or "[IPV6]:PORT", or raise `ValueError`."""
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        is_plain = parts.netloc == address and "@" not in address
        if is_plain and parts.hostname and parts.port is not None and parts.hostname.encode("idna"):
            return parts.hostname, parts.port
    raise ValueError(f"'{address}' is not an address of the form HOST:PORT")
