"""Reads a live IEEE C37.118.2 stream until its duration, its timeout or Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager

from gridplug.common.text import format_count
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.pmu import PmuSample
from gridplug.errors import GridplugError, prefix_errors
from gridplug.io.c37118.client import StreamClient
from gridplug.io.recordings.live_samples import SampleBuilder
from gridplug.io.settings import RecordingSettings


def iter_live_samples(
    settings: RecordingSettings, add_note: Callable[[str], None]
) -> Generator[PmuSample, None, None]:
    """Connect on the first iteration, and yield frames in time order. Closing disconnects."""
    address, timeout_s = str(settings.address), settings.timeout_ns / SECOND_NS
    client = StreamClient(address, settings.id_code or 0, settings.transport, timeout_s / 2)
    builder, interrupts = SampleBuilder(settings, add_note), list[int]()
    remaining_s = settings.duration_ns / SECOND_NS if settings.duration_ns else float("inf")
    end_cause = ""
    with ExitStack() as resources, prefix_errors(f"recording: {address}"):
        resources.enter_context(client)
        deadline_s = time.monotonic() + timeout_s
        while not end_cause:
            frame = client.receive_frame()
            for sample in builder.build_samples(frame) if frame else ():
                if builder.sample_count == 1:
                    resources.enter_context(_record_interrupts(interrupts))
                period_s = 1 / sample.stream.fps
                remaining_s -= (1 + sample.missed) * period_s
                if remaining_s > -period_s * 0.999:
                    yield sample
                else:  # The duration ended in a gap.
                    builder.sample_count -= 1
                deadline_s = time.monotonic() + timeout_s + period_s
            if builder.has_configuration_change:
                client.parser.needs_configuration, builder.has_configuration_change = True, False
            if remaining_s < 1e-6:
                end_cause = "its duration"
            elif interrupts:
                end_cause = "an interrupt"
            elif time.monotonic() > deadline_s:
                end_cause = f"{timeout_s:g} s without a frame ({_find_cause(client, builder)})"
    if not builder.sample_count:
        raise GridplugError(f"recording: {address}: stopped after {end_cause}.")
    counts = [
        format_count(builder.sample_count, "frame"),
        f"{builder.missed_count:,} missed",
        f"{builder.flagged_count:,} flagged invalid",
        f"{format_count(client.parser.splitter.bad_frame_count, 'bad frame')} skipped",
        f"{builder.unordered_count:,} out of order",
        format_count(client.connection_count - 1, "reconnection"),
    ]
    add_note(f"{address}: the stream ended after {end_cause}: {', '.join(counts)}.")
    if settings.duration_ns and remaining_s >= 1e-6 and not interrupts:
        raise GridplugError(
            f"recording: {address}: stopped {remaining_s:.3g} s before its duration, after "
            f"{end_cause}. The frames so far are recorded."
        )


def _find_cause(client: StreamClient, builder: SampleBuilder) -> str:
    """Describe why no frame arrives."""
    if builder.sample_count:
        return client.last_error or "the source sent no usable frame"
    cause = builder.last_cause or client.parser.splitter.last_cause
    if not cause and client.parser.configuration is None:
        return f"{client.last_error or 'no reply'}; no configuration arrived, so check id_code too"
    return cause or client.last_error or "the source sent its configuration but no data"


@contextmanager
def _record_interrupts(interrupts: list[int]) -> Iterator[None]:
    """Append the first SIGINT to `interrupts` instead of raising, so that the run can finish."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def handle_interrupt(signal_number: int, frame: object) -> None:
        interrupts.append(signal_number)
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
