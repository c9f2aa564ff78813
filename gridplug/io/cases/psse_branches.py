"""Conversion of the lines, switches and transformers of a RAW file."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Complexes, Floats
from gridplug.io.cases.psse_parser import Record
from gridplug.io.cases.psse_records import RawFile, Row

TIE_REACTANCE_PU = 1e-5
"""Replaces a zero impedance, so that the branch can be opened and its flow reported."""
_OPEN_WINDING_BY_STATUS = {4: 0, 2: 1, 3: 2}


class Winding(NamedTuple):
    """A transformer branch as a function of the ratio and the angle of its tapped winding."""

    element_id: str
    branch: int
    record: Record
    """The winding's line of the transformer record."""
    buses: list[int]
    """The bus of this winding, then those of the other windings."""
    ratio_base: float
    """The value of WINDV, RMA and RMI at a ratio of 1 pu of the bus voltage."""
    default_ratio: float
    """The nominal value of WINDV, by which the defaults of RMA and RMI are scaled."""
    other_ratio_pu: float
    z_pu: complex
    magnetizing_pu: complex
    correction: list[tuple[float, complex]]

    @property
    def ratio_pu(self) -> float:
        windv = self.record["WINDV"]
        is_nominal = math.isnan(windv) or not windv  # MATPOWER writes 0 for a phase shifter.
        return (self.default_ratio if is_nominal else windv) / self.ratio_base

    def compute_columns(self, ratio_pu: Floats | float, shift_deg: Floats | float) -> Complexes:
        """Return `TAPPED_COLUMNS` along the last axis."""
        z_pu, tap = self.z_pu * self.other_ratio_pu**2, ratio_pu / self.other_ratio_pu
        if self.correction:
            settings, factors = zip(*self.correction, strict=True)
            is_by_angle = settings[0] < 0.5 or settings[-1] > 1.5
            z_pu = z_pu * np.interp(shift_deg if is_by_angle else ratio_pu, settings, factors)
        # PSS/E connects the magnetizing admittance at the bus of winding 1, whereas
        # shunt_from_pu is on the series side of the ideal transformer.
        columns = z_pu.real, z_pu.imag, tap, shift_deg, self.magnetizing_pu * tap**2, 0j
        return np.array(np.broadcast_arrays(*columns) if np.ndim(ratio_pu) else columns).T


def convert_branches(raw: RawFile) -> tuple[list[Row], list[Row], list[Winding]]:
    """Return the rows of `Branches`, the rows of `Buses` for the star points, and the windings."""
    branches = [_convert_line(raw, record) for record in raw.sections["branch"]]
    star_buses: list[Row] = []
    windings: list[Winding] = []

    def add_windings(record: Record, star_bus: int | None) -> None:
        for winding, row in _convert_transformer(raw, record, len(branches), star_bus):
            windings.append(winding)
            branches.append(row)

    for record in raw.sections["transformer"]:
        if not record["K"]:
            add_windings(record, None)
    branches += [_convert_switch(raw, record) for record in raw.sections["switching device"]]
    for record in raw.sections["transformer"]:
        if record["K"]:
            add_windings(record, len(raw.buses) + len(star_buses))
            star_buses.append(
                {
                    "ids": branches[-1]["ids"].rpartition("#")[0].replace(":", "_star:", 1),
                    "vn_kv": max(raw.buses[bus]["BASKV"] for bus in windings[-1].buses) or 1.0,
                    "vm_start_pu": record["VMSTAR"],
                    "va_start_deg": record["ANSTAR"],
                    "vm_min_pu": 0.0,
                    "vm_max_pu": 2.0,
                }
            )
    return branches, star_buses, windings


def _replace_zero_impedance(raw: RawFile, element_id: str, z_pu: complex) -> complex:
    if abs(z_pu) >= 1e-12:
        return z_pu
    raw.add_note(f"zero impedance is replaced by {TIE_REACTANCE_PU:g} pu reactance", element_id)
    return 1j * TIE_REACTANCE_PU


def _read_ratings(raw: RawFile, element_id: str, record: Record) -> Row:
    normal_mva, *emergency_mva = (record[f"RATE{letter}"] for letter in "ACB")
    if min(normal_mva, *emergency_mva) < 0:
        raise raw.build_error(f"{element_id} has a negative rating", record)
    return {
        "rating_mva": normal_mva or np.inf,
        "emergency_mva": next((mva for mva in emergency_mva if mva), np.nan),
    }


def _build_series_branch(
    raw: RawFile, element_type: str, record: Record, z_pu: complex, ratings: Record
) -> Row:
    element_id = raw.register_id(record, element_type, record["I"], record["J"], record["CKT"])
    from_bus, to_bus = raw.find_bus(record), raw.find_bus(record, "J")
    z_pu = _replace_zero_impedance(raw, element_id, z_pu)
    return {
        "ids": element_id,
        "names": record["NAME"],
        "from_bus": from_bus,
        "to_bus": to_bus,
        "r_pu": z_pu.real,
        "x_pu": z_pu.imag,
        "in_service": record["STAT"] > 0 and raw.is_connected(from_bus, to_bus),
        "shunt_from_pu": complex(record["GI"], record["BI"] + record["B"] / 2),
        "shunt_to_pu": complex(record["GJ"], record["BJ"] + record["B"] / 2),
        "tap": 1.0,
        "shift_deg": 0.0,
        "transformer": False,
        "by_current": raw.header["NXFRAT"] > 0,
        **_read_ratings(raw, element_id, ratings),
    }


def _convert_line(raw: RawFile, record: Record) -> Row:
    return _build_series_branch(raw, "line", record, complex(record["R"], record["X"]), record)


def _convert_switch(raw: RawFile, record: Record) -> Row:
    rating_sets = (x for x in raw.sections["rating set"] if x["NAME"] == record["RSETNAM"])
    return _build_series_branch(
        raw, "switch", record, 1j * record["XPU"], next(rating_sets, record)
    )


def _convert_transformer(
    raw: RawFile, record: Record, first_branch: int, star_bus: int | None
) -> Iterator[tuple[Winding, Row]]:
    """Yield one branch, or one for each winding of the star equivalent at `star_bus`."""
    for field, codes in (("CW", (1, 2, 3)), ("CZ", (1, 2, 3)), ("CM", (1, 2))):
        if record[field] not in codes:
            raise raw.build_error(
                f"{field} is {record[field]}; it must be 1 to {codes[-1]}", record
            )
    fields = "IJ" if star_bus is None else "IJK"
    keys = (*(record[field] for field in fields), record["CKT"])
    element_id = raw.register_id(record, "trafo" if star_bus is None else "trafo3w", *keys)
    buses = [raw.find_bus(record, field) for field in fields]
    windings = [_build_winding(raw, record, buses, index) for index in range(len(buses))]
    if star_bus is None:
        star_z_pu = [_convert_impedance(raw, record, "1-2")]
        windings = [windings[0]._replace(other_ratio_pu=windings[1].ratio_pu)]
    else:
        pair_z_pu = [_convert_impedance(raw, record, pair) for pair in ("1-2", "2-3", "3-1")]
        star_z_pu = [sum(pair_z_pu) / 2 - pair_z_pu[(index + 1) % 3] for index in range(3)]
    for index, (winding, z_pu) in enumerate(zip(windings, star_z_pu, strict=True)):
        branch_id = element_id if star_bus is None else f"{element_id}#w{index + 1}"
        winding = winding._replace(
            element_id=branch_id,
            branch=first_branch + index,
            z_pu=_replace_zero_impedance(raw, branch_id, z_pu),
        )
        r_pu, x_pu, tap, shift_deg, shunt_pu, _ = winding.compute_columns(
            winding.ratio_pu, winding.record["ANG"]
        ).tolist()
        is_open = star_bus is not None and _OPEN_WINDING_BY_STATUS.get(record["STAT"]) == index
        is_connected = raw.is_connected(*(buses if star_bus is None else [buses[index]]))
        row = {
            "ids": branch_id,
            "names": record["NAME"],
            "from_bus": buses[index],
            "to_bus": buses[1] if star_bus is None else star_bus,
            "r_pu": r_pu.real,
            "x_pu": x_pu.real,
            "in_service": record["STAT"] > 0 and is_connected and not is_open,
            "shunt_from_pu": shunt_pu,
            "shunt_to_pu": 0j,
            "tap": tap.real,
            "shift_deg": shift_deg.real,
            "transformer": True,
            "by_current": raw.header["XFRRAT"] > 0,
            **_read_ratings(raw, branch_id, winding.record),
        }
        yield winding, row


def _build_winding(raw: RawFile, transformer: Record, buses: list[int], index: int) -> Winding:
    """Return the winding at `index`, without its id, branch and impedance."""
    record, base_kv = transformer["windings"][index], raw.buses[buses[index]]["BASKV"]
    if transformer["CW"] == 2 and not base_kv:
        raise raw.build_error("CW is 2, so each bus of the transformer needs a BASKV", transformer)
    nominal_pu = record["NOMV"] / base_kv if record["NOMV"] and base_kv else 1.0
    tables = (x for x in raw.sections["impedance correction"] if x["I"] == record["TAB"])
    winding = Winding(
        element_id="",
        branch=-1,
        record=record,
        buses=buses[index:] + buses[:index],
        ratio_base=(1.0, base_kv, 1 / nominal_pu)[transformer["CW"] - 1],
        default_ratio=base_kv if transformer["CW"] == 2 else 1.0,
        other_ratio_pu=1.0,
        z_pu=0j,
        magnetizing_pu=_convert_magnetizing(raw, transformer, nominal_pu) if index == 0 else 0j,
        correction=next(tables, {"points": []})["points"],
    )
    if not winding.ratio_pu > 0:
        raise raw.build_error("WINDV must be positive", record)
    return winding


def _get_winding_base_mva(raw: RawFile, record: Record, pair: str) -> float:
    return base_mva if (base_mva := record[f"SBASE{pair}"]) > 0 else raw.base_mva


def _convert_impedance(raw: RawFile, record: Record, pair: str) -> complex:
    """Return the impedance between the windings `pair` on the system base."""
    r, x = record[f"R{pair}"], record[f"X{pair}"]
    if record["CZ"] == 1:
        return complex(r, x)
    base_mva = _get_winding_base_mva(raw, record, pair)
    if record["CZ"] == 3:  # The load loss in watts, and the magnitude of the impedance.
        r = r / 1e6 / base_mva
        if abs(r) > abs(x):
            raise raw.build_error(f"the load loss R{pair} exceeds the impedance X{pair}", record)
        x = math.copysign(math.sqrt(x**2 - r**2), x)
    return complex(r, x) * raw.base_mva / base_mva


def _convert_magnetizing(raw: RawFile, record: Record, nominal_pu: float) -> complex:
    """Return the admittance on the system base. With CM = 2 it is given as loss and current."""
    if record["CM"] == 1:
        return complex(record["MAG1"], record["MAG2"])
    g_pu = record["MAG1"] / 1e6 / raw.base_mva
    y_pu = record["MAG2"] * _get_winding_base_mva(raw, record, "1-2") / raw.base_mva
    return complex(g_pu, -math.sqrt(max(y_pu**2 - g_pu**2, 0.0))) / nominal_pu**2
