"""A scripted PMU on the loopback interface, whose frames are packed independently of gridplug."""

import cmath
import socket
import struct
import threading
from contextlib import contextmanager, suppress

ID_CODE, SECOND, FPS = 7734, 1_780_000_000, 50
TIME_BASE = 2**24 - 1
VOLTS_PER_COUNT = 5.0


def compute_crc(data):
    crc = 0xFFFF
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ (0x1021 if crc & 0x8000 else 0)) & 0xFFFF
    return crc


def pack_frame(type_byte, body, number=0, id_code=ID_CODE):
    second, fraction = SECOND + number // FPS, round(number % FPS * TIME_BASE / FPS)
    data = struct.pack(">BBHHII", 0xAA, type_byte, len(body) + 16, id_code, second, fraction) + body
    return data + struct.pack(">H", compute_crc(data))


def pack_configuration(formats, id_code=ID_CODE):
    """One 50 Hz PMU for each format: phasors IA, VA and V1, one analog and one digital word."""
    body = struct.pack(">IH", TIME_BASE, len(formats))
    for index, data_format in enumerate(formats):
        body += struct.pack(
            ">16sHHHHH", f"Bus {index}".ljust(16).encode(), index, data_format, 3, 1, 1
        )
        body += b"".join(name.ljust(16) for name in [b"IA", b"VA", b"V1", b"MW", *[b"D"] * 16])
        unit = round(VOLTS_PER_COUNT * 1e5)
        body += struct.pack(">5IHH", 1 << 24 | 1000, unit, unit, 1, 0xFFFF, 1, 0)
    return pack_frame(0x31, body + struct.pack(">h", FPS), id_code=id_code)


def pack_data(formats, number, f_hz=49.95, phasor_v=cmath.rect(132_790, -2.5), stats=None):  # noqa: B008
    """V1 is `phasor_v`, and PMU n measures `f_hz` plus n mHz."""
    body = b""
    for index, data_format in enumerate(formats):
        body += struct.pack(">H", stats[index] if stats else 0)
        for phasor in (100j, phasor_v / 2, phasor_v):
            parts = cmath.polar(phasor) if data_format & 1 else (phasor.real, phasor.imag)
            if data_format & 2:
                body += struct.pack(">ff", *parts)
            elif data_format & 1:
                body += struct.pack(">Hh", round(parts[0] / VOLTS_PER_COUNT), round(parts[1] * 1e4))
            else:
                body += struct.pack(">hh", *(round(part / VOLTS_PER_COUNT) for part in parts))
        if data_format & 8:
            body += struct.pack(">ff", f_hz + index / 1000, 0.1)
        else:
            body += struct.pack(">hh", round((f_hz - 50) * 1000) + index, 10)
        body += (struct.pack(">f", 1.5) if data_format & 4 else struct.pack(">h", 2)) + b"\xaa\x01"
    return pack_frame(0x01, body, number)


@contextmanager
def run_device(*sessions, transport="tcp"):
    """Yield the address of a device. Each session is a CFG-2 frame and then the data to send.

    Over TCP, the device closes the connection after each session.
    """
    is_tcp = transport == "tcp"
    listener = socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", 0))
    listener.settimeout(5)
    if is_tcp:
        listener.listen()

    def serve_session(connection, configuration, chunks):
        for expected_command, replies in ((5, [configuration]), (2, chunks)):
            request, peer = connection.recvfrom(18)
            if (
                request[:2] != b"\xaa\x41"
                or compute_crc(request)
                or request[15] != expected_command
            ):
                return
            for reply in replies:
                connection.sendall(reply) if is_tcp else connection.sendto(reply, peer)

    def serve_sessions():
        with suppress(OSError):
            for configuration, *chunks in sessions:
                with listener.accept()[0] if is_tcp else listener.dup() as connection:
                    serve_session(connection, configuration, chunks)

    thread = threading.Thread(target=serve_sessions, daemon=True)
    thread.start()
    with listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        thread.join()
