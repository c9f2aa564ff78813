"""The operating points of the DC lines of a RAW file, as injections at their two terminals."""

import numpy as np

from gridplug.io.cases.psse_parser import Record
from gridplug.io.cases.psse_records import RawFile, Row

_CURRENT_CONTROL = 2
_DC_VOLTAGE_CONTROL, _AC_VOLTAGE_CONTROL = 1, 1
_LOSS_ITERATIONS = 10


def convert_lcc_terminals(raw: RawFile, record: Record, buses: list[int]) -> list[Row]:
    """Return the injections of the rectifier and the inverter of a line-commutated DC line."""
    setting, scheduled_kv = record["SETVL"], record["VSCHD"]
    # The scheduled voltage applies at RCOMP ohms along the line from the inverter.
    offsets_ohm = record["RDC"] - record["RCOMP"], -record["RCOMP"]
    if scheduled_kv <= 0:
        p_mw = abs(setting) * (record["MDC"] != _CURRENT_CONTROL)
        return [
            {"in_service": record["MDC"] > 0, "p_mw": sign * p_mw, "q_mvar": -p_mw / 2}
            for sign in (-1, 1)
        ]
    if record["MDC"] == _CURRENT_CONTROL:
        current_ka = abs(setting) / 1000
    else:  # A positive SETVL is the power at the rectifier, and a negative one at the inverter.
        discriminant = scheduled_kv**2 + 4 * offsets_ohm[setting < 0] * abs(setting)
        if discriminant < 0:
            raise raw.build_error("SETVL exceeds the power that the DC line can transfer", record)
        current_ka = 2 * abs(setting) / (scheduled_kv + np.sqrt(discriminant))
    terminals = []
    for sign, converter, bus, offset_ohm in zip(
        (-1, 1), record["converters"], buses, offsets_ohm, strict=True
    ):
        dc_kv = scheduled_kv + current_ka * offset_ohm
        tan_phi = _compute_tan_phi(converter, dc_kv, current_ka, raw.buses[bus]["VM"])
        p_mw = dc_kv * current_ka
        terminals.append(
            {"in_service": record["MDC"] > 0, "p_mw": sign * p_mw, "q_mvar": -p_mw * tan_phi}
        )
    return terminals


def _compute_tan_phi(converter: Record, dc_kv: float, current_ka: float, vm_pu: float) -> float:
    """Return the ratio of reactive demand to active power at the stored voltage and tap.

    It is 0.5 if the record defines no operating point.
    """
    valve_kv = vm_pu * converter["EBAS"] * converter["TR"] / (converter["TAP"] or 1.0)
    no_load_kv = 3 * np.sqrt(2) / np.pi * converter["NB"] * valve_kv
    drop_kv = 3 / np.pi * converter["NB"] * converter["XC"] * current_ka
    cosines = (dc_kv + np.array([drop_kv, -drop_kv])) / max(no_load_kv, 1e-9)
    if np.abs(cosines).max() > 1:
        return 0.5
    start_rad, end_rad = np.arccos(cosines)  # The commutation interval.
    if start_rad == end_rad:
        return np.tan(start_rad)
    numerator = 2 * (end_rad - start_rad) + np.sin(2 * start_rad) - np.sin(2 * end_rad)
    return numerator / (np.cos(2 * start_rad) - np.cos(2 * end_rad))


def convert_vsc_terminals(raw: RawFile, record: Record, buses: list[int]) -> list[Row]:
    """Return the injections of both converters of a voltage-source DC line."""
    converters = record["converters"]
    in_service = record["STAT"] > 0 and all(converter["TYPE"] for converter in converters)
    outputs_mw = _compute_vsc_outputs_mw(raw, record) if in_service else [0.0, 0.0]
    terminals = []
    for converter, bus, p_mw in zip(converters, buses, outputs_mw, strict=True):
        terminal = {
            "in_service": in_service,
            "p_mw": p_mw,
            "q_min_mvar": converter["MINQ"],
            "q_max_mvar": converter["MAXQ"],
        }
        setting = converter["ACSET"]
        if converter["MODE"] == _AC_VOLTAGE_CONTROL:
            terminal["vm_set_pu"] = setting
            terminal["regulated_bus"] = raw.find_remote_bus(converter, "REMOT", bus)
        elif 0 < abs(setting) < 1:  # ACSET is the power factor.
            terminal["q_mvar"] = p_mw * np.sqrt(1 - setting**2) / setting
        terminals.append(terminal)
    return terminals


def _compute_vsc_outputs_mw(raw: RawFile, record: Record) -> list[float]:
    """Return the AC injections. The converter that controls the DC voltage supplies the losses."""
    converters = record["converters"]
    controls_voltage = [converter["TYPE"] == _DC_VOLTAGE_CONTROL for converter in converters]
    slack, scheduled = converters if controls_voltage[0] else converters[::-1]
    if sum(controls_voltage) != 1 or slack["DCSET"] <= 0:
        cause = "exactly one converter must have TYPE 1, with a positive DC voltage DCSET"
        raise raw.build_error(cause, record)

    def compute_loss_mw(converter: Record) -> float:
        loss_kw = converter["ALOSS"] + converter["BLOSS"] * abs(current_ka) * 1000
        return max(loss_kw, converter["MINLOSS"]) / 1000

    current_ka = 0.0  # From the slack converter to the scheduled one.
    for _ in range(_LOSS_ITERATIONS):
        dc_kv = max(slack["DCSET"] - record["RDC"] * current_ka, slack["DCSET"] / 2)
        current_ka = (scheduled["DCSET"] + compute_loss_mw(scheduled)) / dc_kv
    slack_mw = -slack["DCSET"] * current_ka - compute_loss_mw(slack)
    return [slack_mw if is_slack else scheduled["DCSET"] for is_slack in controls_voltage]
