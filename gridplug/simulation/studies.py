"""Runs the `[security]` and `[whatif]` studies at their scheduled steps."""

from gridplug.common.schedule import Schedule
from gridplug.dynamics.window import WindowSimulator
from gridplug.errors import prefix_errors
from gridplug.grid import State
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.results.storage.recorder import Recorder
from gridplug.scenario.loader import ScenarioFile
from gridplug.scenario.timeline import Timeline
from gridplug.security.dynamic_screen import DynamicScreen


class ScheduledStudies:
    def __init__(
        self, scenario: ScenarioFile, timeline: Timeline, simulator: WindowSimulator
    ) -> None:
        settings, time_grid = scenario.settings, timeline.time_grid
        self._settings, self._simulator = settings, simulator
        with prefix_errors(f"{scenario.label}: whatif"):
            self._what_if_schedule = settings.whatif and Schedule(settings.whatif, time_grid)
            self._screen = settings.whatif and DynamicScreen(settings.whatif, timeline.grid)
        with prefix_errors(f"{scenario.label}: security"):
            self._security_schedule = settings.security and Schedule(settings.security, time_grid)

    def run_due_studies(self, state: State, recorder: Recorder) -> None:
        """Run and record the studies that are due at the step of the solved `state`."""
        time_ns = state.time_ns
        if self._security_schedule and self._security_schedule.is_due(time_ns):
            self._check_ac_security(state, recorder)
        if self._screen and self._what_if_schedule and self._what_if_schedule.is_due(time_ns):
            records = self._screen.simulate_cases(state, self._simulator)
            recorder.add_record("whatif/screen", time_ns, records)

    def _check_ac_security(self, state: State, recorder: Recorder) -> None:
        from gridplug.security.ac_check import find_violations  # loads SciPy and numba

        security, grid_settings = self._settings.security, self._settings.grid
        assert security is not None
        assert grid_settings is not None
        settings = PowerFlowSettings(q_limits=security.q_limits, slack=grid_settings.slack)
        status, violations = find_violations(state, settings, security.repeats)
        recorder.add_record("grid/security_status", state.time_ns, status)
        recorder.add_record("grid/security", state.time_ns, violations)
