"""Reference diagrams of the exciters, after IEEE Std 421.5. Each returns the change in Efd.

`d` is the diagram, `p` the parameters and `u` the inputs.
"""

from cmath import rect
from functools import partial
from math import inf, radians

from scipy.optimize import brentq

from tests.adapters.andes.models.block_diagram import (
    clip_value,
    compute_rectifier_factor,
    compute_saturation,
)

EFD0 = 2.0


def _compute_error(d, p, u, initial, has_stabilizer=True):
    reference = 1 + initial + 0.05 * u.offset
    return reference - d.apply_lag("vm", u.v, getattr(p, "TR", 0)) + has_stabilizer * 0.1 * u.offset


def _compute_field(p, voltage, ke):
    return (ke + compute_saturation(voltage, p.E1, p.SE1, p.E2, p.SE2)) * voltage


def _compute_rectifier_output(p, voltage, ifd):
    return voltage * compute_rectifier_factor(p.KC * ifd / voltage) if voltage > 0 else 0.0


def compute_dc(d, p, u, is_bus_fed=False, floor=-inf):
    vr_max, vr_min = p.VRMAX, p.VRMIN
    if vr_max == 0:
        vr_max = (p.SE2 + max(p.KE, 0)) * p.E2
        vr_min = -vr_max
    ke = p.KE or (vr_max / 10 - _compute_field(p, EFD0, 0)) / EFD0
    vr0, efd = _compute_field(p, EFD0, ke), d.get_state("efd", EFD0)
    if hasattr(p, "TF2"):
        denominator = [1, p.TF1 + p.TF2, p.TF1 * p.TF2]
        feedback = d.apply_transfer("vf", d.get_state("vr", vr0), [0, p.KF], denominator)
    else:
        feedback = d.apply_washout("vf", efd, p.KF, p.TF)
    error = _compute_error(d, p, u, vr0 / p.KA) - feedback
    error = d.apply_lead_lag("ll", error, getattr(p, "TC", 0), getattr(p, "TB", 0))
    supply = u.v if is_bus_fed else 1
    vr = d.apply_lag("vr", p.KA * error, p.TA, supply * vr_min, supply * vr_max)
    return d.integrate_state("efd", (vr - _compute_field(p, efd, ke)) / p.TE, lower=floor) - EFD0


def compute_ac(compute_regulator, d, p, u):
    if not hasattr(p, "ve0"):
        p.ve0 = brentq(
            lambda ve: _compute_rectifier_output(p, ve, EFD0) - EFD0, 0.1, 20, xtol=1e-14
        )
    ve, ve_max = d.get_state("ve", p.ve0), inf
    vfe = _compute_field(p, ve, p.KE) + p.KD * u.ifd
    vr = compute_regulator(d, p, u, vfe, d.get_state("vfe0", vfe))
    if hasattr(p, "VFEMAX"):
        ve_max = brentq(lambda x: _compute_field(p, x, p.KE) + p.KD * u.ifd - p.VFEMAX, 0, 20)
    d.integrate_state("ve", (vr - vfe) / p.TE, lower=getattr(p, "VEMIN", 0), upper=ve_max)
    return _compute_rectifier_output(p, ve, u.ifd) - EFD0


def _compute_amplifier_output(d, p, u, vfe, initial, lower, upper):
    error = _compute_error(d, p, u, initial / p.KA) - d.apply_washout("vf", vfe, p.KF, p.TF)
    return d.apply_lag("va", p.KA * d.apply_lead_lag("ll", error, p.TC, p.TB), p.TA, lower, upper)


def _regulate_exac1(d, p, u, vfe, vfe0):
    return _compute_amplifier_output(d, p, u, vfe, vfe0, p.VRMIN, p.VRMAX)


def _regulate_esac1a(d, p, u, vfe, vfe0):
    return clip_value(
        _compute_amplifier_output(d, p, u, vfe, vfe0, p.VAMIN, p.VAMAX), p.VRMIN, p.VRMAX
    )


def _regulate_ac2(d, p, u, vfe, vfe0):
    demand = (
        _compute_amplifier_output(d, p, u, vfe, vfe0 * (p.KH + 1 / p.KB), p.VAMIN, p.VAMAX)
        - p.KH * vfe
    )
    if hasattr(p, "VLR"):
        demand = min(demand, p.KL * (p.VLR - vfe))
    return clip_value(p.KB * demand, p.VRMIN, p.VRMAX)


def _regulate_esac6a(d, p, u, vfe, vfe0):
    vh = clip_value(p.KH * (vfe - p.VFELIM), 0, p.VHMAX)
    error = _compute_error(d, p, u, (vfe0 + d.get_state("vh0", vh)) / p.KA)
    amplified = d.apply_lead_lag("first", p.KA * error, p.TK, p.TA)
    lagged = d.apply_lag("second", amplified, p.TB, p.VAMIN, p.VAMAX)
    va = clip_value(lagged + p.TC * (amplified - lagged) / p.TB, p.VAMIN, p.VAMAX)
    return clip_value(va - d.apply_lead_lag("vh", vh, p.TJ, p.TH), u.v * p.VRMIN, u.v * p.VRMAX)


def _regulate_ac8b(d, p, u, vfe, vfe0):
    error = _compute_error(d, p, u, 0)
    integral = d.integrate_state("i", p.KIR * error, vfe0 / p.KA, p.VPIDMIN, p.VPIDMAX)
    pid = p.KPR * error + integral + d.apply_washout("d", error, p.KDR, p.TDR)
    return d.apply_lag("vr", p.KA * clip_value(pid, p.VPIDMIN, p.VPIDMAX), p.TA, p.VRMIN, p.VRMAX)


def compute_sexs(d, p, u):
    error = d.apply_lead_lag("ll", _compute_error(d, p, u, EFD0 / p.K), p.TATB * p.TB, p.TB)
    return d.apply_lag("efd", p.K * error, p.TE, p.EMIN, p.EMAX) - EFD0


def compute_scrx(d, p, u):
    efd = (compute_sexs(d, p, u) + EFD0) * (1 if p.CSWITCH else u.v)
    return (-p.RCRFD * u.ifd if p.RCRFD > 0 > u.ifd else efd) - EFD0


def compute_st1(d, p, u):
    is_bus_fed = hasattr(p, "KF")
    feedback = d.apply_washout("vf", d.get_state("vr", EFD0), p.KF, p.TF) if is_bus_fed else 0
    error = clip_value(_compute_error(d, p, u, EFD0 / p.KA) - feedback, p.VIMIN, p.VIMAX)
    vr = d.apply_lag("vr", p.KA * d.apply_lead_lag("ll", error, p.TC, p.TB), p.TA)
    supply, drop = u.v if is_bus_fed else 1, p.KC * u.ifd
    return clip_value(vr, supply * p.VRMIN - drop, supply * p.VRMAX - drop) - EFD0


def compute_esst1a(d, p, u):
    demand = d.get_state("va", EFD0) - max(p.KLR * (u.ifd - p.ILR), 0)
    demand += (p.VOS == 2) * 0.1 * u.offset
    error = _compute_error(d, p, u, EFD0 / p.KA, p.VOS == 1)
    error = clip_value(error - d.apply_washout("vf", demand, p.KF, p.TF), p.VIMIN, p.VIMAX)
    error = d.apply_lead_lag("second", d.apply_lead_lag("first", error, p.TC, p.TB), p.TC1, p.TB1)
    d.apply_lag("va", p.KA * error, p.TA, p.VAMIN, p.VAMAX)
    return clip_value(demand, u.v * p.VRMIN, u.v * p.VRMAX - p.KC * u.ifd) - EFD0


def _compute_supply(p, u):
    kp = rect(p.KP, radians(getattr(p, "THETAP", 0)))
    current = complex(u.pe, -u.qe) / u.v
    ve = abs(kp * u.v + 1j * (p.KI + kp * getattr(p, "XL", 0)) * current)
    return min(_compute_rectifier_output(p, ve, u.ifd), getattr(p, "VBMAX", inf))


def compute_esst3a(d, p, u):
    vb = _compute_supply(p, u)
    vm0 = d.get_state("vm0", EFD0 / vb)
    efd, vr0 = vb * d.get_state("firing", vm0), vm0 / p.KM + p.KG * EFD0
    error = clip_value(_compute_error(d, p, u, vr0 / p.KA), p.VIMIN, p.VIMAX)
    vr = d.apply_lag("vr", p.KA * d.apply_lead_lag("ll", error, p.TC, p.TB), p.TA, p.VRMIN, p.VRMAX)
    d.apply_lag("firing", p.KM * (vr - min(p.KG * efd, p.VGMAX)), p.TM, p.VMMIN, p.VMMAX)
    return efd - EFD0


def compute_esst4b(d, p, u):
    vb = _compute_supply(p, u)
    vm0 = d.get_state("vm0", EFD0 / vb)
    vr0 = p.KG * EFD0 + (0 if p.KIM else vm0 / p.KPM)
    outer = d.apply_pi("outer", _compute_error(d, p, u, 0), p.KPR, p.KIR, vr0, p.VRMIN, p.VRMAX)
    vr, integral = d.apply_lag("vr", outer, p.TA), d.get_state("inner", vm0 if p.KIM else 0)

    def compute_mismatch(efd):
        return efd - vb * clip_value(p.KPM * (vr - p.KG * efd) + integral, p.VMMIN, p.VMMAX)

    efd = brentq(compute_mismatch, -50, 50)
    d.integrate_state("inner", p.KIM * (vr - p.KG * efd), lower=p.VMMIN, upper=p.VMMAX)
    return efd - EFD0


def compute_expic1(d, p, u):
    vb, efd = _compute_supply(p, u) if p.KP or p.KI else 1, d.get_state("efd", EFD0)
    vr0 = d.get_state("vr0", (_compute_field(p, EFD0, p.KE) if p.TE else EFD0) / vb)
    error = _compute_error(d, p, u, 0) - d.get_state("feedback")
    va = d.apply_pi("va", error, p.KA * p.TA1, p.KA, vr0, p.VR2, p.VR1)
    vr = d.apply_transfer("vr", va, [1, p.TA3], [1, p.TA2 + p.TA4, p.TA2 * p.TA4])
    e0 = clip_value(vb * clip_value(vr, p.VRMIN, p.VRMAX), p.EFDMIN, p.EFDMAX)
    efd = d.integrate_state("efd", (e0 - _compute_field(p, efd, p.KE)) / p.TE) if p.TE else e0
    d.apply_lag("feedback", d.apply_washout("vf", efd, p.KF, p.TF1), p.TF2)
    return efd - EFD0


_SATURATION = "E1=1.5 SE1=.05 E2=3 SE2=.3"
_DC = f"TR=.02 KA=30 TA=.05 VRMAX=4 VRMIN=-3 KE=1 TE=.3 KF=.03 {_SATURATION}"
_DC1 = f"{_DC} TF=.8 TB=.2 TC=.1"
_AC = f"TR=.02 KA=40 TA=.05 VRMAX=6 VRMIN=-3 KC=.2 KD=.4 KE=1 TE=.4 {_SATURATION}"
_AC1 = f"{_AC} TB=.2 TC=.1 KF=.02 TF=.8"
_AC2 = f"{_AC1} VAMAX=5 VAMIN=-1 KB=2 KH=.3"
_SEXS = "TATB=.3 TB=1 K=50 TE=.05 EMIN=.5 EMAX=4"
_ST = "TR=.02 VIMAX=.3 VIMIN=-.15 TC=.2 TB=.3 KA=50 TA=.05 VRMAX=5 VRMIN=-1 KC=.2"
_SOURCE = "KP=4 KI=1 VBMAX=5 KC=.3 XL=.1 THETAP=15"
_CODES = ["VRMAX=0 VRMIN=0", "VRMAX=0 KE=-.05", "KE=0"]

EXCITERS = {
    "IEEET1": (compute_dc, f"{_DC} TF=.8", *_CODES),
    "IEEET2": (compute_dc, f"{_DC} TF1=.8 TF2=.3"),
    "IEEEX1": (compute_dc, _DC1),
    "EXDC2": (partial(compute_dc, is_bus_fed=True), _DC1),
    "ESDC1A": (partial(compute_dc, floor=0), _DC1, *_CODES),
    "ESDC2A": (partial(compute_dc, is_bus_fed=True, floor=0), _DC1),
    "EXAC1": (partial(compute_ac, _regulate_exac1), _AC1, "KC=.8 VRMAX=9", "KC=2 VRMAX=20"),
    "ESAC1A": (
        partial(compute_ac, _regulate_esac1a),
        f"{_AC1} VAMAX=8 VAMIN=-4",
        "VAMAX=5 VAMIN=-1",
    ),
    "ESAC2A": (partial(compute_ac, _regulate_ac2), f"{_AC2} VFEMAX=5"),
    "EXAC2": (partial(compute_ac, _regulate_ac2), f"{_AC2} KL=3 VLR=5.5"),
    "ESAC6A": (
        partial(compute_ac, _regulate_esac6a),
        f"{_AC} TK=.03 TB=.2 TC=.1 VAMAX=7 VAMIN=-2 VFELIM=3 KH=2 VHMAX=1.5 TH=.1 TJ=.05",
        "VRMIN=-1",
    ),
    "AC8B": (
        partial(compute_ac, _regulate_ac8b),
        f"{_AC} KA=4 KPR=10 KIR=5 KDR=1 TDR=.05 VPIDMAX=2 VPIDMIN=-1 VFEMAX=5 VEMIN=1",
    ),
    "SEXS": (compute_sexs, _SEXS),
    "SCRX": (compute_scrx, f"{_SEXS} CSWITCH=0 RCRFD=10", "CSWITCH=1 RCRFD=0"),
    "EXAC4": (compute_st1, _ST),
    "EXST1": (compute_st1, f"{_ST} KF=.01 TF=1"),
    "ESST1A": (
        compute_esst1a,
        f"{_ST} VOS=1 TC1=.1 TB1=.15 VAMAX=6 VAMIN=-2 KF=.01 TF=1 KLR=2 ILR=2.15",
        "VOS=2",
    ),
    "ESST3A": (
        compute_esst3a,
        f"{_ST} {_SOURCE} KA=20 VRMIN=.5 KM=2 KG=1 VGMAX=2.5 TM=.3 VMMAX=1.5 VMMIN=.2",
    ),
    "ESST4B": (
        compute_esst4b,
        f"{_SOURCE} TR=.02 KPR=4 KIR=3 VRMAX=2 VRMIN=-.5 TA=.02 KPM=1 KIM=2 "
        "VMMAX=1.5 VMMIN=.2 KG=.2",
        "KIM=0 VMMIN=-.2",
    ),
    "EXPIC1": (
        compute_expic1,
        f"{_SATURATION} TR=.02 KA=5 TA1=1 VR1=2.5 VR2=-1 TA2=.05 TA3=.1 TA4=.2 VRMAX=2 VRMIN=-.5 "
        "KF=.02 TF1=1 TF2=.1 EFDMAX=5 EFDMIN=1 KE=1 TE=.3 KP=4 KI=1 KC=.1",
        "KP=0 KI=0 VR1=4 VRMAX=3.5 EFDMIN=-5 VR2=-.5 VRMIN=1.5 KA=12",
        "TE=0",
    ),
}
"""By model: the reference, the parameters, and changes to them that select other paths."""
