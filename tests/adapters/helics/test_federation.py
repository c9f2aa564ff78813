"""Federations with a private broker on the loopback interface."""

import runpy
import socket
import subprocess
import sys
from pathlib import Path

import helics
import pandapower
import pandapower.networks
import pytest

import gridplug
import gridplug_dispatch
from gridplug import GridplugError, InputError
from tests.helpers import make_scenario

EXAMPLE = Path(__file__).parents[3] / "examples" / "helics"

PEER_SCRIPT = """
import os, sys, time, helics as h
info = h.helicsCreateFederateInfo()
h.helicsFederateInfoSetBroker(info, sys.argv[1])
federate = h.helicsCreateValueFederate("peer", info)
power = federate.register_global_publication("peer/p", "double", "kW")
federate.register_subscription("grid/lost")
federate.enter_executing_mode()
for step in range(2):
    federate.request_time(3600 * step + 1800)
    power.publish(1000.0 * (40 + step))
federate.request_time(3600 * 2 + 1800)
if sys.argv[2] == "hangs":
    time.sleep(60)
if sys.argv[2] == "crashes":
    os._exit(9)
federate.disconnect()
"""


@pytest.fixture
def broker():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--federates=2 --local_interface=tcp://127.0.0.1 --port={port} --loglevel=no_print"
    handle = helics.helicsCreateBroker("zmq", "", options)
    yield f"tcp://127.0.0.1:{port}"
    helics.helicsBrokerDisconnect(handle)


@pytest.fixture
def start_peer():
    processes = []
    yield lambda *arguments: processes.append(
        subprocess.Popen([sys.executable, *map(str, arguments)])
    )
    for process in processes:
        process.kill()
        process.wait()


def test_example_matches_single_process_coupling(broker, start_peer):
    start_peer(EXAMPLE / "feeder.py", broker)
    results = gridplug.run(EXAMPLE / "grid.toml", overrides={"federation.broker": broker})

    net, feeder = pandapower.networks.case9(), runpy.run_path(EXAMPLE / "feeder.py")["Feeder"]()
    voltages, loads = [], []
    for step in range(12):
        plugins = [{"dispatch": {"network": "dc"}}]
        step_results = gridplug.run({"grid": {"case": net}}, plugins=plugins)
        voltages.append(step_results["grid/vm_pu"]["bus:4"].iloc[0])
        loads.append(net.load.p_mw[0])
        price = gridplug_dispatch.solve(net).lmp["bus:4"]
        net.load.loc[0, ["p_mw", "q_mvar"]] = feeder.compute_demand(step, voltages[-1], price)
    assert len(set(loads)) == 12
    assert results["grid/load_mw"]["load:0"].tolist() == pytest.approx(loads, abs=1e-6)
    assert results["grid/vm_pu"]["bus:4"].tolist() == pytest.approx(voltages, abs=1e-8)


def make_federated_scenario(broker, name="peer/p", timeout="30s"):
    return make_scenario(
        5,
        federation={
            "broker": broker,
            "timeout": timeout,
            "subscribe": {"load:3": name},
            "publish": {"grid/lost": "grid/unserved_mw"},
        },
    )


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [
        ("disconnects", "the federate 'peer' disconnected before 10800 s"),
        ("crashes", "waiting for the other federates to reach 10800 s"),
        ("hangs", "timed out after 5 s of waiting for the other federates to reach 10800 s"),
    ],
)
def test_peer_failure_raises_and_keeps_completed_steps(
    broker, start_peer, tmp_path, failure_mode, message
):
    start_peer("-c", PEER_SCRIPT, broker, failure_mode)
    with pytest.raises(GridplugError, match=message):
        gridplug.run(make_federated_scenario(broker, timeout="5s"), tmp_path / "out.h5")
    # The peer's kW values are converted to MW, and apply one step after publication.
    load_mw = gridplug.open_results(tmp_path / "out.h5")["grid/load_mw"]["load:3"].tolist()
    assert load_mw == pytest.approx([150, 40, 41])


def test_subscription_without_publisher_raises(broker, start_peer):
    start_peer("-c", PEER_SCRIPT, broker, "disconnects")
    with pytest.raises(
        InputError, match=r"no federate publishes 'peer/P_'\. Did you mean 'peer/p'"
    ):
        gridplug.run(make_federated_scenario(broker, "peer/P_"))


def test_missing_peer_times_out(broker):
    with pytest.raises(GridplugError, match="1 s of waiting for the other federates to join"):
        gridplug.run(make_federated_scenario(broker, timeout="1s"))
