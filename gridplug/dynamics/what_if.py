"""Frame times, relay action and `Window` assembly for what-if simulations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridplug.common.arrays import Ints
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.actions import ShedLoad
from gridplug.contract.control_changes import ConnectedLoads, convert_action
from gridplug.contract.disturbances import Disturbance, Fault
from gridplug.contract.pmu import PmuSample, Stream, Window
from gridplug.dynamics.backend import Termination, WhatIfBatch, WindowControls
from gridplug.dynamics.relay import RelaySettings, RelayStages

WINDOW_CHANNELS = ("f_coi_hz", "vm_pu", "va_deg", "f_hz", "speed_pu", "rotor_angle_deg")


def compute_frame_times_ns(first_ns: int, last_ns: int, fps: int) -> Ints:
    """Return the PMU reporting instants, which are aligned to the start of each second."""
    second_ns = first_ns // SECOND_NS * SECOND_NS
    first, last = ((t - second_ns) * fps // SECOND_NS for t in (first_ns, last_ns))
    return second_ns + (np.arange(first, last + 1) * SECOND_NS + fps // 2) // fps


class WhatIfRelay:
    """Sheds load through `controls` as a relay with `settings` would. None never sheds."""

    def __init__(
        self, settings: RelaySettings | None, stream: Stream, controls: WindowControls
    ) -> None:
        self._stages = RelayStages(settings, stream.f_nominal_hz) if settings else None
        fixed = stream.state.grid.loads.fixed if stream.state else None
        self._loads, self._controls = (
            ConnectedLoads(stream.load_ids, stream.load_mw, fixed),
            controls,
        )
        self._initial_mw = stream.load_mw

    @property
    def notify_below_hz(self) -> float:
        """`process_frame` need not be called for a frame at or above this frequency."""
        return self._stages.notify_below_hz if self._stages else -np.inf

    @property
    def shed_mw(self) -> float:
        return float((self._initial_mw - self._loads.p_mw).sum())

    def process_frame(self, sample: PmuSample) -> None:
        if self._stages is None:
            return
        for fraction in self._stages.process_frame(sample.time_ns, sample.f_coi_hz):
            changes = convert_action(ShedLoad(fraction=fraction), self._loads)[0]
            assert changes.load_factors is not None
            self._controls.apply_changes(changes)
            self._loads = self._loads._replace(p_mw=self._loads.p_mw * changes.load_factors)


def build_window(
    stream: Stream,
    termination: Termination,
    batch: WhatIfBatch,
    disturbances: Sequence[Disturbance],
    times_ns: Ints,
    channels: Mapping[str, Any],
    shed_mw: float = 0.0,
) -> Window:
    """Return the `Window` of `disturbances` in `batch`. `channels` has `WINDOW_CHANNELS`."""
    durations_s = [event.duration_s for event in disturbances if isinstance(event, Fault)]
    return Window(
        stream=stream,
        outcome=termination.outcome,
        detail=termination.detail,
        clearing_s=max(durations_s, default=0.0),
        shed_mw=shed_mw,
        planned_s=(batch.frames_ns.item(-1) - batch.event_ns) / SECOND_NS,
        t_s=(times_ns - batch.event_ns) / SECOND_NS,
        **{name: channels[name] for name in WINDOW_CHANNELS},
    )


def build_failed_window(stream: Stream, termination: Termination) -> Window:
    """Return a window without frames."""
    channels = dict.fromkeys(("t_s", *WINDOW_CHANNELS), np.empty(0))
    return Window(stream=stream, outcome=termination.outcome, detail=termination.detail, **channels)  # type: ignore[arg-type]
