"""A HELICS value federate with a timeout on every wait, and detection of disconnected peers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any, Self

from gridplug import GridplugError, InputError
from gridplug.common.arrays import Floats
from gridplug.common.text import suggest_name
from gridplug.common.timebase import SECOND_NS
from gridplug.errors import prefix_errors
from gridplug.io.federation import FederationSettings
from gridplug_helics.values import convert_value

_MIN_POLL_INTERVAL_S = 1e-4
_MAX_POLL_INTERVAL_S = 0.05


class Federate:
    """Implements `gridplug.io.federation.Federate`. `units` has the unit of each subscription."""

    def __init__(self, settings: FederationSettings, units: Mapping[str, str]) -> None:
        try:
            import helics
        except ImportError:
            raise InputError('[federation] needs HELICS: pip install ".[helics]"') from None
        self._helics, self._settings, self._units = helics, settings, units
        self._timeout_s = settings.timeout_ns / SECOND_NS
        self._federate: Any = None
        self._values: dict[str, float] = {}
        self._last_update_s: dict[str, float] = {}

    def __enter__(self) -> Self:
        helics = self._helics
        try:
            with self._convert_errors(f"joining the broker at {self._settings.broker}"):
                self._register_federate()
            with self._convert_errors("waiting for the other federates to join"):
                # The iterative request blocks the registered federates while they are queried.
                helics.helicsFederateEnterInitializingModeIterativeAsync(self._federate)
                self._wait_for_request(helics.helicsFederateEnterInitializingModeIterativeComplete)
                self._publishers = self._find_publishers()
                helics.helicsFederateEnterExecutingModeAsync(self._federate)
                self._wait_for_request(helics.helicsFederateEnterExecutingModeComplete)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        helics, federate = self._helics, self._federate
        if federate is None:
            return
        with suppress(helics.HelicsException):
            if error is None:
                helics.helicsFederateDisconnect(federate)
            else:
                # A global error stops the other federates from using stale values. It is raised
                # on the core, because the federate's call blocks while a request is pending.
                core = helics.helicsFederateGetCore(federate)
                message = f"{self._settings.name} stopped: {error}"
                helics.helicsCoreGlobalError(core, 1, message.encode())  # It requires bytes.
                helics.helicsCoreDisconnect(core)
        self._federate = None

    def receive_values(self, time_s: float) -> dict[str, float]:
        """Advance to `time_s`, and return the latest value of each subscription that has one."""
        helics, hold_s = self._helics, self._settings.hold_ns / SECOND_NS
        with self._convert_errors(f"waiting for the other federates to reach {time_s:g} s"):
            if time_s > 0:
                helics.helicsFederateRequestTimeAsync(self._federate, time_s)
                self._wait_for_request(helics.helicsFederateRequestTimeComplete)
            for column, subscription in self._subscriptions.items():
                age_s = time_s - self._last_update_s.get(column, 0.0)
                if helics.helicsInputIsUpdated(subscription):
                    self._values[column] = self._read_value(column, subscription)
                    self._last_update_s[column] = time_s
                elif age_s > hold_s and self._is_disconnected(self._publishers[column]):
                    raise GridplugError(
                        f"HELICS: the federate '{self._publishers[column]}' disconnected before "
                        f"{time_s:g} s, so {self._settings.subscribe[column]} has no current "
                        "value. If that is intended, set federation.hold to keep its last values."
                    )
        return dict(self._values)

    def publish_value(self, name: str, value: float | str | Floats) -> None:
        """Publish `value` as `name`, at the current federation time."""
        helics, publication = self._helics, self._publications[name]
        with self._convert_errors(f"publishing {name}"):
            if isinstance(value, str):
                helics.helicsPublicationPublishString(publication, value)
            elif isinstance(value, float):
                helics.helicsPublicationPublishDouble(publication, value)
            else:
                helics.helicsPublicationPublishVector(publication, value.tolist())

    def _register_federate(self) -> None:
        helics, settings = self._helics, self._settings
        info = helics.helicsCreateFederateInfo()
        helics.helicsFederateInfoSetCoreTypeFromString(info, settings.core)
        helics.helicsFederateInfoSetBroker(info, settings.broker)
        timeouts = f"--timeout={self._timeout_s}s --networktimeout={self._timeout_s}s"
        helics.helicsFederateInfoSetCoreInitString(info, f"{timeouts} {settings.core_options}")
        helics.helicsFederateInfoSetFlagOption(info, helics.HELICS_FLAG_UNINTERRUPTIBLE, True)
        federate = self._federate = helics.helicsCreateValueFederate(settings.name, info)
        self._publications = {
            name: helics.helicsFederateRegisterGlobalTypePublication(federate, name, "any", "")
            for name in settings.publish
        }
        # HELICS converts the units of only some types, so the subscriptions declare none.
        self._subscriptions = {
            column: helics.helicsFederateRegisterSubscription(federate, name, "")
            for column, name in settings.subscribe.items()
        }

    def _read_value(self, column: str, subscription: Any) -> float:
        """Return the latest value of `subscription`, in the unit of the profile `column`."""
        helics = self._helics
        data_type = helics.helicsInputGetPublicationType(subscription)
        unit = helics.helicsInputGetInjectionUnits(subscription)
        name = self._settings.subscribe[column]
        with prefix_errors(f'federation.subscribe."{column}": {name}'):
            if "complex" in data_type and data_type != "complex":
                raise ValueError(f"its type is {data_type}; publish one number")
            numbers = helics.helicsInputGetVector(subscription)
            text = helics.helicsInputGetString(subscription)
            return convert_value(data_type, numbers, text, unit, self._units[column])

    def _is_disconnected(self, federate_name: str) -> bool:
        return self._federate.query(federate_name, "state") in ("disconnected", "error")

    def _wait_for_request(self, complete_request: Callable[[Any], object]) -> None:
        """Poll the pending asynchronous request, or raise `TimeoutError`."""
        start_s = monotonic()
        while not self._helics.helicsFederateIsAsyncOperationCompleted(self._federate):
            if (elapsed_s := monotonic() - start_s) > self._timeout_s:
                raise TimeoutError
            sleep(min(elapsed_s / 10 + _MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S))
        complete_request(self._federate)

    def _find_publishers(self) -> dict[str, str]:
        """Return the publisher of each subscription. HELICS itself accepts one that has none."""
        publishers = dict(_iter_publications(self._federate.query("root", "data_flow_graph")))
        for column, name in self._settings.subscribe.items():
            if name not in publishers:
                raise InputError(
                    f"federation.subscribe.\"{column}\": no federate publishes '{name}'."
                    f"{suggest_name(name, publishers)}"
                )
        return {column: publishers[name] for column, name in self._settings.subscribe.items()}

    @contextmanager
    def _convert_errors(self, operation: str) -> Iterator[None]:
        """Convert a timeout or a HELICS exception to a `GridplugError` that names `operation`."""
        try:
            yield
        except TimeoutError:
            raise GridplugError(
                f"HELICS: timed out after {self._timeout_s:g} s of {operation}. A federate is "
                "missing, has crashed or is slow; for a slow one, increase federation.timeout."
            ) from None
        except self._helics.HelicsException as error:
            raise GridplugError(f"HELICS failed while {operation}: {error}") from None


def _iter_publications(broker: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (publication name, federate name) for `broker` and its sub-brokers."""
    for core in broker.get("cores", ()):
        for federate in core.get("federates", ()):
            for publication in federate.get("publications", ()):
                yield publication.get("key", ""), federate["attributes"]["name"]
    for sub_broker in broker.get("brokers", ()):
        yield from _iter_publications(sub_broker)
