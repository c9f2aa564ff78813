"""The distribution federate: 25 copies of a 33-bus feeder that responds to voltage and price.

Run it as `python feeder.py [BROKER]`.
"""

import sys

import helics
import pandapower
import pandapower.networks

STEP_S, STEP_COUNT, FEEDER_COUNT = 3600, 12, 25


class Feeder:
    def __init__(self) -> None:
        self.net = pandapower.networks.case33bw()

    def compute_demand(self, step: int, vm_pu: float, price: float) -> tuple[float, float]:
        """Return the total demand in MW and Mvar for the step after `step`."""
        net = self.net
        net.ext_grid["vm_pu"] = vm_pu
        net.load["scaling"] = (0.8 + 0.04 * step) * (24 / price) ** 0.2
        pandapower.runpp(net, numba=False)
        p_mw, q_mvar = FEEDER_COUNT * net.res_ext_grid.iloc[0]
        return p_mw, q_mvar


def main(broker: str = "tcp://127.0.0.1:23404") -> None:
    feeder, info = Feeder(), helics.helicsCreateFederateInfo()
    helics.helicsFederateInfoSetBroker(info, broker)
    helics.helicsFederateInfoSetFlagOption(info, helics.HELICS_FLAG_UNINTERRUPTIBLE, True)
    federate = helics.helicsCreateValueFederate("feeder", info)
    voltage, price = map(federate.register_subscription, ("grid/vm_pu", "grid/price"))
    p_publication = federate.register_global_publication("feeder/p_mw", "double", "MW")
    q_publication = federate.register_global_publication("feeder/q_mvar", "double", "MVAR")
    federate.enter_executing_mode()
    for step in range(STEP_COUNT):
        # The half-step offset lets each federate read the other's latest values.
        federate.request_time((step + 0.5) * STEP_S)
        p_mw, q_mvar = feeder.compute_demand(step, voltage.double, price.double)
        p_publication.publish(p_mw)
        q_publication.publish(q_mvar)
    federate.disconnect()


if __name__ == "__main__":
    main(*sys.argv[1:])
