"""The sections of a PSS/E RAW file by revision, with the fields and defaults of their records.

A layout ends at the last field that gridplug uses.
"""

from functools import cache
from typing import Any

import numpy as np

REVISIONS = range(29, 37)

Layout = tuple[tuple[str, Any], ...]
"""The name and the default of each field. A type in place of a default marks a required field."""

_UNUSED = "-"
# NaN marks a default that depends on other data.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("I", "J", "IP", "IBUS"), int),
    **dict.fromkeys(("X", "X1-2", "X2-3", "X3-1"), float),
    **dict.fromkeys(("NAME", "RSETNAM", _UNUSED), ""),
    **dict.fromkeys(("ID", "CKT"), "1"),
    **dict.fromkeys(("IDE", "AREA", "ZONE", "OWNER", "STAT", "SCALE", "CW", "CZ", "CM"), 1),
    **dict.fromkeys(("MODSW", "MODE", "TYPE", "NB"), 1),
    **dict.fromkeys(("K", "IREG", "WMOD", "COD", "CONT", "TAB", "ADJM", "SWREM", "DGENM"), 0),
    **dict.fromkeys(("IC", "REV", "MDC", "REMOT", "TERMINAL"), 0),
    **dict.fromkeys(("VM", "VS", "ZX", "WPF", "VMSTAR", "VSWHI", "VSWLO", "VSET"), 1.0),
    **dict.fromkeys(("ACSET", "TR", "TAP", "NXFRAT"), 1.0),
    **dict.fromkeys(("QT", "PT", "MAXQ", "SHMX"), 9999.0),
    **dict.fromkeys(("QB", "PB", "MINQ"), -9999.0),
    **dict.fromkeys(("SBASE", "RMPCT"), 100.0),
    **dict.fromkeys(("NVHI", "VMA"), 1.1),
    **dict.fromkeys(("NVLO", "VMI"), 0.9),
    **dict.fromkeys(("EVHI", "EVLO", "MBASE", "WINDV", "RMA", "RMI"), np.nan),
    **dict.fromkeys(("SBASE1-2", "SBASE2-3", "SBASE3-1"), np.nan),
    "NTP": 33,
}


def list_sections(revision: int) -> list[str]:
    """Return the sections in file order, without those after the last one that holds devices."""
    sections = [
        ("bus", True),
        ("load", True),
        ("fixed shunt", revision >= 31),
        ("voltage droop control", revision >= 36),
        ("generator", True),
        ("rating set", revision >= 36),
        ("branch", True),
        ("switching device", revision >= 34),
        ("transformer", True),
        ("area", True),
        ("two-terminal DC", True),
        ("VSC DC", True),
        ("switched shunt", revision <= 30),
        ("impedance correction", True),
        ("multi-terminal DC", True),
        ("multi-section line", True),
        ("zone", True),
        ("inter-area transfer", True),
        ("owner", True),
        ("FACTS", True),
        ("switched shunt", revision >= 31),
        ("GNE", revision >= 32),
        ("induction machine", revision >= 33),
    ]
    return [name for name, is_present in sections if is_present]


@cache
def get_layout(record_type: str, revision: int) -> Layout:
    """Return the layout of one line. A field without an entry in `_DEFAULTS` defaults to 0."""

    def get_fields_since(first_revision: int, names: str) -> str:
        return names if revision >= first_revision else ""

    rates = f"RATEA RATEB RATEC {get_fields_since(34, '- ' * 9)}"
    names = {
        "header": "IC SBASE REV XFRRAT NXFRAT BASFRQ",
        "bus": "I NAME BASKV IDE AREA ZONE OWNER VM VA NVHI NVLO EVHI EVLO"
        if revision >= 31
        else "I NAME BASKV IDE GL BL AREA ZONE VM VA OWNER",
        "load": f"I ID STAT - - PL QL IPL IQ YP YQ - {get_fields_since(31, 'SCALE')} "
        f"{get_fields_since(34, '- DGENP DGENQ DGENM')}",
        "fixed shunt": "I ID STAT GL BL",
        "generator": f"I ID PG QG QT QB VS IREG {get_fields_since(35, '-')} "
        "MBASE ZR ZX RT XT - STAT RMPCT "
        f"PT PB {get_fields_since(35, '-')} {'- ' * 8} WMOD WPF",
        "rating set": f"NAME {rates}",
        "branch": f"I J CKT R X B {get_fields_since(34, 'NAME')} {rates} GI BI GJ BJ STAT",
        "switching device": f"I J CKT XPU {rates} STAT - - - NAME",
        "switching device with rating set": "I J CKT XPU RSETNAM STAT - - - NAME",
        "transformer": "I J K CKT CW CZ CM MAG1 MAG2 - NAME STAT",
        "two-winding impedance": "R1-2 X1-2 SBASE1-2",
        "three-winding impedance": "R1-2 X1-2 SBASE1-2 R2-3 X2-3 SBASE2-3 R3-1 X3-1 SBASE3-1 "
        "VMSTAR ANSTAR",
        "winding": f"WINDV NOMV ANG {rates} COD CONT {get_fields_since(35, '-')} "
        "RMA RMI VMA VMI NTP TAB CR CX",
        "second winding": "WINDV NOMV",
        "two-terminal DC": "NAME MDC RDC SETVL VSCHD - RCOMP",
        "line-commutated converter": "IP NB - - - XC EBAS TR TAP",
        "VSC DC": "NAME STAT RDC",
        "voltage-source converter": "IBUS TYPE MODE DCSET ACSET ALOSS BLOSS MINLOSS - - - "
        "MAXQ MINQ REMOT",
        "FACTS": f"NAME I TERMINAL MODE - - VSET SHMX - - - - - - RMPCT - - - - "
        f"{get_fields_since(31, 'REMOT')}",
        "switched shunt": f"I {get_fields_since(35, 'ID')} MODSW "
        f"{get_fields_since(32, 'ADJM STAT')} VSWHI VSWLO SWREM "
        f"{get_fields_since(35, '-')} {get_fields_since(30, '-')} - BINIT",
    }[record_type]
    return tuple((name, _DEFAULTS.get(name, 0.0)) for name in names.split())


def get_default(name: str) -> Any:
    """Return the default of a field that a revision does not have."""
    return _DEFAULTS.get(name, 0.0)
