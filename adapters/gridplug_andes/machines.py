"""Machine and governor arrays of an initialized ANDES system."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.dynamics.layout import VariableAddresses, find_machine_islands
from gridplug.grid.graph import label_components
from gridplug_andes.private_api import System, get_topology_version, list_closed_edges


class _GovernorAccessors(NamedTuple):
    """Functions of an ANDES governor model that return arrays in pu on the system base."""

    get_max_power: Callable[[Any], Floats]
    get_gain: Callable[[Any], Floats]
    get_auxiliary_scale: Callable[[Any], Floats] | None = None
    """The auxiliary signal per unit of power, for a model that ignores `pref0`."""


_STEAM = _GovernorAccessors(lambda model: model.VMAX.v, lambda model: 1 / model.R.v)
_HYDRO = _GovernorAccessors(
    lambda model: model.At.v * (model.GMAX.v - model.qNL.v),
    lambda model: model.At.v / model.R.v,
    lambda model: model.R.v / model.At.v,
)
_GOVERNOR_ACCESSORS = {
    **dict.fromkeys(("TGOV1", "TGOV1N", "TGOV1DB", "TGOV1NDB"), _STEAM),
    **dict.fromkeys(("HYGOV", "HYGOVDB"), _HYDRO),
    "GAST": _GovernorAccessors(
        lambda model: np.minimum(model.VMAX.v, model.AT.v), lambda model: 1 / model.R.v
    ),
    # With its deadband disabled, ANDES's TG2 has no speed response.
    "TG2": _GovernorAccessors(
        lambda model: model.pmax.v, lambda model: model.config.deadband / model.R.v
    ),
    "IEESGO": _GovernorAccessors(lambda model: model.PMAX.v, lambda model: model.K1.v),
    "IEEEG1": _GovernorAccessors(
        lambda model: model.PMAX.v - model.tm02.v,
        lambda model: model.K.v,
        lambda model: np.ones(model.n),
    ),
    "HYGOV4": _GovernorAccessors(
        lambda model: model.At.v * model.Hdam.v * (model.PMAX.v * model.Hdam.v**0.5 - model.qNL.v),
        lambda model: model.At.v * model.Hdam.v**1.5 / model.Rperm.v,
        lambda model: model.Rperm.v / (model.At.v * model.Hdam.v**1.5),
    ),
}


class Machines:
    """Arrays by synchronous machine, in the order in which they were added to `system`."""

    def __init__(self, system: System) -> None:
        self._system = system
        group, self._base_mva = system.SynGen, system.config.mva
        self.idx = group.get_all_idxes()
        self._models = [model for model in group.models.values() if model.n]
        self._order = np.argsort([group.uid[idx] for model in self._models for idx in model.idx.v])
        gather = self._gather_values
        self._bus = gather(lambda model: system.Bus.idx2uid(model.bus.v)).astype(np.int64)
        self.addresses = VariableAddresses(
            bus_voltage=np.asarray(system.Bus.v.a, np.int64) + system.dae.n,
            bus_angle=np.asarray(system.Bus.a.a, np.int64) + system.dae.n,
            speed=gather(lambda model: model.omega.a).astype(np.int64),
            rotor_angle=gather(lambda model: model.delta.a).astype(np.int64),
        )
        # A playback machine has neither `M` nor `Pe`.
        starting_time_s = gather(lambda model: model.M.v if "M" in model.params else 0.0)
        p_pu = gather(lambda model: model.Pe.v if "Pe" in model.algebs else model.p.v)
        self.inertia_mws, self.p_mw = starting_time_s * self._base_mva / 2, p_pu * self._base_mva

        # ANDES integrates each machine at its own `fn`, whatever the system's `config.freq` is.
        rated_hz = gather(lambda model: model.fn.v)
        self.f_nominal_hz = float(system.config.freq)
        """The rated frequency of the machine with the most inertia."""
        if len(rated_hz):
            self.f_nominal_hz = float(rated_hz[self.inertia_mws.argmax()])
        self.has_mixed_frequencies = bool((rated_hz != self.f_nominal_hz).any())

        self.headroom_mw, self.gain_mw_per_hz = np.zeros((2, len(self.idx)))
        self._governors: dict[int, tuple[Any, int]] = {}
        for name, accessors in _GOVERNOR_ACCESSORS.items():
            model = system.models.get(name)
            if model is not None and model.n:
                self._add_governors(model, accessors)
        self._switching_state: object = None
        self.update_islands()

    def _gather_values(self, get_values: Callable[[Any], Any]) -> Floats:
        arrays = [np.broadcast_to(get_values(model), model.n) for model in self._models]
        return np.concatenate([np.zeros(0), *arrays])[self._order]

    def _add_governors(self, model: Any, accessors: _GovernorAccessors) -> None:
        uids = np.flatnonzero(model.ue.v)
        indices = np.array(self._system.SynGen.idx2uid(model.syn.v))[uids]
        headroom_pu = (accessors.get_max_power(model) - model.tm.v)[uids].clip(0)
        self.headroom_mw[indices] = headroom_pu * self._base_mva
        gain_pu = accessors.get_gain(model)[uids]
        self.gain_mw_per_hz[indices] = gain_pu * self._base_mva / self.f_nominal_hz
        for index, uid in zip(indices.tolist(), uids.tolist(), strict=True):
            self._governors[index] = model, uid

    def update_islands(self) -> bool:
        """Recompute `islands` and return True if anything was switched since the last call."""
        system = self._system
        statuses = [model.ue.v.tobytes() for model in self._models]
        switching_state = get_topology_version(system), statuses
        if switching_state == self._switching_state:
            return False
        self._switching_state = switching_state
        bus_island = label_components(np.arange(system.Bus.n), *list_closed_edges(system))
        running = self._gather_values(lambda model: model.ue.v) != 0
        self.islands = find_machine_islands(bus_island, self._bus, running, self.inertia_mws)
        return True

    def try_set_power_reference(self, index: int, p_mw: float) -> bool:
        """Set the governor reference of machine `index`. Returns False if it has no governor."""
        p_pu = p_mw / self._base_mva
        if index not in self._governors:
            return False
        model, uid = self._governors[index]
        if get_scale := _GOVERNOR_ACCESSORS[model.class_name].get_auxiliary_scale:
            model.paux0.v[uid] = (p_pu - model.tm0.v[uid]) * get_scale(model)[uid]
        else:
            model.pref0.v[uid] = p_pu
        return True
