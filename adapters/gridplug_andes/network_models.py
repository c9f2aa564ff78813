"""The network as ANDES models of admittances, which represent every kind of branch exactly."""

from typing import Any

from andes.core import ExtAlgeb, IdxParam, Model, ModelData, NumParam

NETWORK_GROUP = "NetworkAdmittance"


class _NetworkModel(ModelData, Model):
    def __init__(self, system: Any, config: Any, parameters: str) -> None:
        ModelData.__init__(self)
        Model.__init__(self, system, config)
        self.group, self.flags.tds = NETWORK_GROUP, True
        for name in parameters.split():
            setattr(self, name, NumParam(default=0.0))

    def connect_terminal(self, suffix: str, p_pu: str, q_pu: str) -> None:
        setattr(self, f"bus{suffix}", bus := IdxParam(model="Bus", mandatory=True))
        setattr(self, f"a{suffix}", ExtAlgeb(model="Bus", src="a", indexer=bus, e_str=p_pu))
        setattr(self, f"v{suffix}", ExtAlgeb(model="Bus", src="v", indexer=bus, e_str=q_pu))


class TwoPort(_NetworkModel):
    """A branch with the admittances `g + jb` in pu between its ends `f` and `t`."""

    PARAMETERS = "gff bff gft bft gtf btf gtt btt"

    def __init__(self, system: Any = None, config: Any = None) -> None:
        super().__init__(system, config, self.PARAMETERS)
        for i, j in ("ft", "tf"):
            cosine, sine = f"v{i}*v{j}*cos(a{i} - a{j})", f"v{i}*v{j}*sin(a{i} - a{j})"
            self.connect_terminal(
                i,
                f"g{i}{i}*v{i}**2 + g{i}{j}*{cosine} + b{i}{j}*{sine}",
                f"-b{i}{i}*v{i}**2 + g{i}{j}*{sine} - b{i}{j}*{cosine}",
            )


class BusShunt(_NetworkModel):
    """The shunt `g + jb` in pu of a bus. With `dead` = 1, it holds the voltage at `vh` and `ah`."""

    def __init__(self, system: Any = None, config: Any = None) -> None:
        super().__init__(system, config, "g b dead vh ah")
        self.connect_terminal("", "g*v**2 + dead*(a - ah)", "-b*v**2 + dead*(v - vh)")
