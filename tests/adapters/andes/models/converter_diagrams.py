"""Reference diagrams of the converters and their controllers, after WECC's specifications.

`d` is the diagram, `p` the parameters and `u` the inputs.
"""

from cmath import phase, rect
from math import inf, pi, sqrt

import numpy as np

from tests.adapters.andes.models.block_diagram import apply_deadband, clip_value
from tests.adapters.andes.models.machine_diagrams import measure_frequency


def _compute_remainder(limit, current):
    return sqrt(max(limit**2 - current**2, 0) + 1e-6)


def _limit_by_energy(d, p, power, taper_s):
    flow = power / p.efficiency if power > 0 else power * p.efficiency
    stored = d.integrate_state("stored", -flow, p.energy)
    space = max(p.energy + p.free_capacity - stored, 0)
    upper = min(p.p_max, max(stored, 0) * p.efficiency / taper_s)
    return max(p.p_min, -space / p.efficiency / taper_s), upper


def compute_grid_following(d, p, u):
    ip, iq, derating = (
        d.get_state("ip", p.p0),
        d.get_state("iq", 0.2),
        clip_value(u.v / 0.4 - 1, 0, 1),
    )
    power = complex(ip * derating, iq * derating if iq < 0 else iq) * u.v
    order, limits = p.p0 + 0.2 * u.offset, (p.p_min, p.p_max)
    if hasattr(p, "H"):
        frequency = measure_frequency(d, "pll", u.a, p.Tpll)
        order -= p.p_gain * apply_deadband(d.apply_lag("f", frequency, p.Tf), -p.fdbd, p.fdbd)
        order -= 2 * p.H * d.apply_washout("rocof", frequency, 1, p.Tf)
        limits = _limit_by_energy(d, p, power.real, 0.1)
    vm = d.apply_lag("vm", u.v, p.Trv)
    error = 1 + p.controls_voltage * 0.05 * u.offset - vm
    excess, reactive = apply_deadband(error, -p.dbd, p.dbd), 0.2 + 0.1 * u.offset
    if p.controls_voltage:
        ki = p.Kvi * max(1 - (excess / 0.1) ** 2, 0)
        reactive = d.apply_pi("q", error, p.Kvp, ki, 0.2, p.q_min, p.q_max)
    iq_order = clip_value(reactive / vm + p.Kqv * excess, -p.Imax, p.Imax)
    ip_max = _compute_remainder(p.Imax, iq_order)
    d.apply_lag("iq", iq_order, p.Tg)
    d.apply_lag("ip", clip_value(clip_value(order, *limits) / vm, -ip_max, ip_max), p.Tg)
    return -power.real, -power.imag


def compute_grid_forming(d, p, u):
    def control_overload(name, value, kp, ki, lower, upper):
        below = d.apply_pi((name, "below"), lower - value, kp, ki, 0, 0, 1)
        return below + d.apply_pi((name, "above"), upper - value, kp, ki, 0, -1, 0)

    initial, terminal = 1 + 1j * p.XL * (p.p0 - 0.2j), rect(u.v, u.a)
    pf, qf = d.get_state("pf", p.p0), d.get_state("qf", 0.2)
    reference = 1 + 0.05 * u.offset + p.mq * (0.2 - qf)
    reference += control_overload("q", qf, p.kpqmax, p.kiqmax, p.q_min, p.q_max)
    error = reference - d.apply_lag("vm", u.v, p.TVf)
    magnitude = d.apply_pi("e", error, p.kpv, p.kiv, abs(initial), p.Emin, p.Emax)
    current = (rect(magnitude, d.get_state("delta", phase(initial))) - terminal) / (1j * p.XL)
    power = terminal * rect(min(abs(current), p.ImaxF), -phase(current))
    d.apply_lag("pf", power.real, p.TPf)
    d.apply_lag("qf", power.imag, p.TQf)
    slip = p.mp * (p.p0 + 0.2 * u.offset - d.apply_lag("p", power.real, max(2 * p.H * p.mp, p.TPf)))
    slip += control_overload("p", pf, p.kppmax, p.kipmax, *_limit_by_energy(d, p, power.real, 1))
    d.integrate_state("delta", 2 * pi * 60 * slip)
    return -power.real, -power.imag


def compute_regca1(d, p, u):
    vm, ip, iq = d.apply_lag("vm", u.v, p.Tfltr), d.get_state("ip", 0.8), d.get_state("iq", p.q0)
    is_limited = p.Lvplsw and vm < p.Brkpt
    upper = np.interp(vm, [p.Zerox, p.Brkpt], [0, p.Lvpl1]) if is_limited else inf
    d.integrate_state("ip", min((0.8 + u.offset - ip) / p.Tg, p.Rrpwr), upper=upper)
    rate = (p.q0 + u.offset - iq) / p.Tg
    d.integrate_state("iq", min(rate, p.Iqrmax) if p.q0 > 0 else max(rate, p.Iqrmin))
    derating = np.interp(u.v, [p.Lvpnt0, p.Lvpnt1], [0, 1])
    return -u.v * ip * derating, -u.v * max(iq - max(p.Khv * (u.v - p.Volim), 0), p.Iolim)


def _is_holding(d, name, is_dip, duration_s):
    rate = 100 * duration_s if is_dip else -1
    return d.integrate_state(name, rate, 0, 0, duration_s) > 1e-9 and not is_dip


def _interpolate_limit(p, axis, vm):
    points = [(getattr(p, f"V{axis}{k}"), getattr(p, f"I{axis}{k}")) for k in range(1, 5)]
    points = [point for point in points if any(point)]
    return min(np.interp(vm, *zip(*points, strict=True)), p.Imax) if points else p.Imax


def compute_reec(d, p, u):
    is_wind, vm = hasattr(p, "Thld"), d.apply_lag("vm", u.v, p.Trv)
    is_dip = not p.Vdip <= vm <= p.Vup
    injection = clip_value(
        p.Kqv * apply_deadband((p.Vref0 or 1) - vm, p.dbd1, p.dbd2), p.Iql1, p.Iqh1
    )
    ip_max = iq_max = p.Imax
    if is_wind:
        ip_max, iq_max = _interpolate_limit(p, "p", vm), _interpolate_limit(p, "q", vm)
        if _is_holding(d, "hold", is_dip, abs(p.Thld)):
            injection = p.Iqfrz if p.Thld > 0 else injection
        elif not is_dip:
            injection = 0
    iq0, order = d.get_state("iq0", 0.2 - injection), d.get_state("order", 0.8)
    rate = clip_value((0.8 + 1.2 * u.offset - order) / p.Tpord, p.dPmin, p.dPmax)
    d.integrate_state("order", 0 if is_dip else rate, lower=p.PMIN, upper=p.PMAX)
    ip = clip_value(order / vm, 0, ip_max)
    iq_max = min(iq_max, _compute_remainder(p.Imax, p.PQFLAG * ip))

    by_voltage = p.QFLAG and not p.VFLAG
    initial = 1 if by_voltage else 0.2 if p.QFLAG else iq0
    demand = initial + (1.05 if by_voltage else 1.1) * u.offset
    if p.PFFLAG:
        demand = initial + 0.25 * (d.apply_lag("pm", u.pe, p.Tp) - 0.8)
    if p.QFLAG:
        if p.VFLAG:
            error = clip_value(demand, p.QMIN, p.QMAX) - u.qe
            demand = d.apply_pi("q", error, p.Kqp, p.Kqi * (not is_dip), 1, p.VMIN, p.VMAX)
        error = clip_value(demand, p.VMIN, p.VMAX) - vm
        iq = d.apply_pi("v", error, p.Kvp, p.Kvi * (not is_dip), iq0, -iq_max, iq_max)
    else:
        iq = d.apply_lag("iq", demand / vm, inf if is_dip else p.Tiq)
    iq = clip_value(iq + injection, -iq_max, iq_max)
    ip_max = min(ip_max, _compute_remainder(p.Imax, (1 - p.PQFLAG) * iq))
    if is_wind:
        d.get_state("held", 0.8)
        held = d.apply_lag("held", ip_max, 0.01 if is_dip else inf)
        ip_max = held if _is_holding(d, "hold2", is_dip, p.Thld2) else ip_max
    return min(ip, ip_max) - 0.8, iq - 0.2


def compute_repca1(d, p, u):
    terminal, power = rect(u.v, u.a), complex(u.pe, u.qe)
    if hasattr(p, "g_self"):
        current = complex(p.g_self, p.b_self) * terminal
        current += complex(p.g_mutual, p.b_mutual) * rect(0.98, -0.1)
        power = terminal * current.conjugate()
    compensated = abs(terminal - complex(p.Rc, p.Xc) * (power / terminal).conjugate())
    value = (compensated if p.VCFlag else u.v + p.Kc * power.imag) if p.RefFlag else power.imag
    reference = d.get_state("reference", value) + (0.05 if p.RefFlag else 0.1) * u.offset
    error = apply_deadband(reference - d.apply_lag("filter", value, p.Tfltr), p.dbd1, p.dbd2)
    ki = p.Ki * (u.v >= p.Vfrz)
    q_order = d.apply_pi("q", clip_value(error, p.emin, p.emax), p.Kp, ki, 0.2, p.Qmin, p.Qmax)
    q_order, p_order = d.apply_lead_lag("lead", q_order, p.Tft, p.Tfv), 0.8 + 0.2 * u.offset
    if p.Fflag:
        deviation = apply_deadband(-measure_frequency(d, "pll", u.a, 1 / 30), p.fdbd1, p.fdbd2)
        error = d.get_state("p0", power.real) + 0.2 * u.offset - d.apply_lag("p", power.real, p.Tp)
        error = clip_value(
            error + min(p.Ddn * deviation, 0) + max(p.Dup * deviation, 0), p.femin, p.femax
        )
        p_order = d.apply_lag("g", d.apply_pi("pi", error, p.Kpg, p.Kig, 0.8, p.Pmin, p.Pmax), p.Tg)
    return p_order - 0.8, q_order - 0.2


_GFL = (
    "Tg=.02 Trv=.02 Imax=1.2 Kqv=1.5 dbd=.1 Kvp=1 Kvi=10 p_min=.7 p_max=.85 q_min=.1 q_max=.4 "
    "controls_voltage=1 p0=.8"
)
_STORAGE = "p0=.8 energy=50 free_capacity=50 efficiency=.9"
_REEC = (
    "PFFLAG=0 VFLAG=1 QFLAG=1 PQFLAG=0 Vdip=.8 Vup=1.2 Trv=.03 dbd1=-.01 dbd2=.015 Kqv=2 Iqh1=.6 "
    "Iql1=-.3 Vref0=0 Tp=.05 QMAX=.4 QMIN=-.2 VMAX=1.05 VMIN=.95 Kqp=.1 Kqi=.5 Kvp=.5 Kvi=5 "
    "Tiq=.05 dPmax=.5 dPmin=-2 PMAX=.82 PMIN=.7 Imax=1.3 Tpord=.05"
)
_REEC_PATHS = ("QFLAG=0 PFFLAG=1 PQFLAG=1 Vref0=1.02", "VFLAG=0", "Vdip=-9 Vup=9 Kqp=.02 Kqi=.02")
_REPC = (
    "VCFlag=1 RefFlag=1 Fflag=1 Tfltr=.02 Kp=1 Ki=3 Tft=.05 Tfv=.1 Vfrz=.5 Rc=.01 Xc=.05 Kc=.04 "
    "emax=.2 emin=-.1 dbd1=-.005 dbd2=.004 Qmax=.35 Qmin=.15 Kpg=.5 Kig=1 Tp=.1 fdbd1=-.001 "
    "fdbd2=.0005 femax=.4 femin=-.3 Pmax=1.1 Pmin=.7 Tg=.1 Ddn=20 Dup=10"
)
_REPC_PATHS = ("VCFlag=0 Fflag=0", "RefFlag=0")

CONVERTERS = {
    "GFL": (compute_grid_following, _GFL, "controls_voltage=0"),
    "GFLFFR": (
        compute_grid_following,
        f"{_GFL} {_STORAGE} p_gain=50 H=2 Tpll=.02 Tf=.1 fdbd=.0003",
        "controls_voltage=0 energy=.5",
        "p0=-.2 p_min=-1 free_capacity=.3",
    ),
    "REGFMA1": (
        compute_grid_forming,
        f"{_STORAGE} mp=.01 H=2 XL=.5 mq=.05 kpv=.1 kiv=3 Emax=1.25 Emin=1.05 ImaxF=1.5 kppmax=.01 "
        "kipmax=.05 kpqmax=.5 kiqmax=2 TPf=.02 TQf=.02 TVf=.02 p_min=.5 p_max=.9 q_min=.1 q_max=.4",
        "energy=1.5 H=0 Emin=1.15 q_min=-2",
        "p0=-.2 p_min=-1 free_capacity=.5",
    ),
    "REGCA1": (
        compute_regca1,
        "q0=.2 Lvplsw=1 Tg=.02 Rrpwr=3 Brkpt=.9 Zerox=.3 Lvpl1=1.2 Volim=1.1 Lvpnt1=.8 Lvpnt0=.3 "
        "Iolim=-.7 Tfltr=.03 Khv=.7 Iqrmax=2 Iqrmin=-3",
        "q0=-.2 Lvplsw=0",
    ),
    "REECB1": (compute_reec, _REEC, *_REEC_PATHS),
    "REECA1": (
        compute_reec,
        f"{_REEC} Iqfrz=.1 Thld=.1025 Thld2=.2025 Vq1=.3 Iq1=.3 Vq2=.6 Iq2=.4 Vq3=.8 Iq3=.45 "
        "Vq4=1.1 Iq4=.5 Vp1=.3 Ip1=.2 Vp2=.6 Ip2=.5 Vp3=.8 Ip3=.7 Vp4=1.1 Ip4=1",
        *_REEC_PATHS,
        "Thld=-.1025 Vref0=1.02 Vq3=0 Iq3=0 Vq4=0 Iq4=0",
        " ".join(f"{name}{axis}{k}=0" for name in "VI" for axis in "pq" for k in range(1, 5)),
    ),
    "REPCA1": (compute_repca1, _REPC, *_REPC_PATHS),
    "REPCA1B": (
        compute_repca1,
        f"{_REPC} g_self=.2 b_self=-2 g_mutual=-.2 b_mutual=2",
        *_REPC_PATHS,
    ),
}
"""By model: the reference, the parameters, and changes to them that select other paths."""
