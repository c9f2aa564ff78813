"""Publication types and units, over the in-process core."""

import threading
import uuid

import helics
import pytest

from gridplug import InputError
from gridplug.io.federation import FederationSettings
from gridplug_helics import Federate

PUBLISHERS = {
    float: helics.helicsPublicationPublishDouble,
    int: helics.helicsPublicationPublishInteger,
    complex: helics.helicsPublicationPublishComplex,
    str: helics.helicsPublicationPublishString,
    list: helics.helicsPublicationPublishVector,
}


def run_publisher(broker_name, cases):
    info = helics.helicsCreateFederateInfo()
    helics.helicsFederateInfoSetCoreTypeFromString(info, "inproc")
    helics.helicsFederateInfoSetBroker(info, broker_name)
    federate = helics.helicsCreateValueFederate(f"peer_{broker_name}", info)
    publications = [
        helics.helicsFederateRegisterGlobalTypePublication(federate, str(index), data_type, unit)
        for index, (data_type, unit, *_) in enumerate(cases)
    ]
    federate.enter_executing_mode()
    for publication, (_, _, value, *_) in zip(publications, cases, strict=True):
        PUBLISHERS[type(value)](publication, value)
    federate.disconnect()


def receive_values(cases):
    """Publish each (type, unit, value, target unit), and return the subscribed values."""
    name = uuid.uuid4().hex
    broker = helics.helicsCreateBroker("inproc", name, "--federates=2 --loglevel=no_print")
    thread = threading.Thread(target=run_publisher, args=(name, cases), daemon=True)
    thread.start()
    units = {str(index): case[3] for index, case in enumerate(cases)}
    settings = FederationSettings(
        name=f"grid_{name}", broker=name, core="inproc", subscribe={key: key for key in units}
    )
    try:
        with Federate(settings, units) as federate:
            return list(federate.receive_values(1.0).values())
    finally:
        thread.join(10)
        helics.helicsBrokerDisconnect(broker)


def test_every_publication_type_is_converted_to_profile_unit():
    cases = [
        ("double", "kW", 4e4, "MW", 40),
        ("double", "", 40.0, "MW", 40),
        ("int", "W", 40_000_000, "MW", 40),
        ("any", "kW", 4e4 + 1 / 3, "MW", 40 + 1 / 3000),
        ("complex", "MW", 40 + 30j, "MW", 40),
        ("complex", "kVA", -4e4 + 3e4j, "MW", -40),
        ("complex", "kVA", 4e4 - 3e4j, "MVAR", -30),
        ("complex", "kVA", 4e4 + 0j, "MVAR", 0),
        ("double", "kvar", 3e4, "MVAR", 30),
        ("string", "kW", "40000", "MW", 40),
        ("string", "kW", "40 MW", "MW", 40),
        ("string", "", "+4e7+3e7j VA", "MVAR", 30),
        ("vector", "kW", [-4e4], "MW", -40),
        ("double", "%", 90.0, "", 0.9),
    ]
    assert receive_values(cases) == pytest.approx([case[-1] for case in cases], abs=1e-9)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("vector", "MW", [3.0, 4.0], "MW"), "has several numbers"),
        (("any", "MW", 3 + 4j, "MW"), "a power with the type complex"),
        (("double", "kV", 1.0, "MW"), "'kV' cannot be converted to MW"),
        (("double", "MW", 1.0, ""), "'MW' cannot be converted to a factor"),
    ],
)
def test_ambiguous_publication_raises(case, cause):
    with pytest.raises(InputError, match=cause):
        receive_values([case])
