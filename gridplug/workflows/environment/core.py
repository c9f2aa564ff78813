"""`GridEnvironment`: a `Simulation` behind Gymnasium's `reset` and `step`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from greenlet import getcurrent, greenlet
from numpy.typing import NDArray
from pydantic import PositiveInt

from gridplug.common.settings import NonNegative, Settings, validate_settings
from gridplug.contract.actions import Action
from gridplug.contract.pmu import PmuSample
from gridplug.errors import GridplugError, InputError
from gridplug.grid import State
from gridplug.host.specs import PluginArguments
from gridplug.scenario.loader import ScenarioSource, load_scenario
from gridplug.simulation.core import Simulation, StepResult
from gridplug.simulation.setup import build_scenario_setup
from gridplug.workflows.environment.actions import ActionDecoder, ActionSource
from gridplug.workflows.environment.observations import (
    DEFAULT_OBSERVATIONS,
    FRAME_OBSERVATIONS,
    ObservationEncoder,
)
from gridplug.workflows.environment.reward import DefaultReward, RewardSource

Observation = NDArray[np.float32]


class EpisodeSettings(Settings):
    step_by: Literal["interval", "frame"]
    frames_per_step: PositiveInt
    episode_steps: PositiveInt | None
    start_steps: list[int] | None
    load_noise: NonNegative
    record: bool


class _SuspendedFrame(NamedTuple):
    """A window that waits for the agent."""

    sample: PmuSample
    apply_action: Callable[[Action], None]


class GridEnvironment(gymnasium.Env[Observation, Any]):
    """Use `gridplug.make_env` to create one."""

    def __init__(
        self,
        scenario: ScenarioSource,
        *,
        plugins: PluginArguments,
        overrides: Mapping[str, Any] | None,
        observations: Sequence[str] | None,
        actions: ActionSource,
        reward: RewardSource,
        settings: Mapping[str, Any],
    ) -> None:
        self._settings = validate_settings(EpisodeSettings, settings, "make_env: ")
        setup = build_scenario_setup(load_scenario(scenario, overrides), plugins=plugins)
        if setup.timeline is None:
            raise InputError("make_env needs a scenario with a [grid] table")
        self._is_by_frame = self._settings.step_by == "frame"
        if self._is_by_frame and not setup.simulates_events:
            raise InputError('make_env: step_by="frame" needs a [dynamics] table')
        if not self._is_by_frame and self._settings.frames_per_step > 1:
            raise InputError('make_env: frames_per_step needs step_by="frame"')
        setup.keeps_results = self._settings.record
        setup.frame_listener = self._suspend_at_frame if self._is_by_frame else None
        self.simulation = Simulation(setup)

        step_count = setup.timeline.time_grid.step_count
        self._episode_steps = self._settings.episode_steps or step_count
        self._start_steps = self._settings.start_steps or range(
            max(step_count - self._episode_steps + 1, 1)
        )
        self._step_count = step_count
        for start_step in (min(self._start_steps), max(self._start_steps)):
            self._validate_start_step(start_step)

        state = self._state = self._input_state = setup.timeline.build_state(0)
        if observations is None:
            observations = DEFAULT_OBSERVATIONS + (FRAME_OBSERVATIONS if self._is_by_frame else ())
        self._encoder = ObservationEncoder(observations, state)
        self._decoder = ActionDecoder(actions, state.grid)
        self._compute_reward = (
            reward
            if callable(reward)
            else DefaultReward(reward or {}, state, self._settings.frames_per_step)
        )
        self.observation_space, self.action_space = self._encoder.space, self._decoder.space
        self.observation_slices = self._encoder.slices
        """The position of each named part in the observation."""
        self._remaining_steps = self._frame_count = 0
        self._frame: _SuspendedFrame | None = None
        # A backend calls back for each frame, so an interval runs as a coroutine.
        self._interval: greenlet | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode, at `options["start_step"]` if it is set.

        The observation is the first step's power flow before any plugin or action.
        """
        super().reset(seed=seed)
        self._abandon_interval()
        start_step = (options or {}).get("start_step")
        if start_step is None:
            start_step = self._start_steps[self.np_random.integers(len(self._start_steps))]
        self._validate_start_step(start_step)
        run_seed = int(self.np_random.integers(2**32)) if seed is None else seed
        state = self.simulation.reset(run_seed, start_step=int(start_step))
        solver = self.simulation.setup.backends.steps
        solver.discard_warm_start()  # so that a seed reproduces an episode exactly
        self._state = solver.solve_state(solver.balance_state(state))
        self._remaining_steps = self._episode_steps
        return self._encoder.encode_observation(self._state, None), self._build_info([])

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and advance to the end of the next interval or to the next frame.

        An action that cannot take effect is skipped, and listed in `info["rejected"]`.
        """
        if not self._remaining_steps:
            raise GridplugError("The episode is over, or has not started. Call reset().")
        rejected: list[str] = []
        actions = self._decoder.decode_action(action, self.simulation.preview_state)
        if self._frame and self._interval:
            self._try_each(actions, self._frame.apply_action, rejected)
            self._interval.parent = getcurrent()
            result = self._interval.switch()
        else:
            self._prepare_input_state()
            try:
                result = self._start_interval(actions)
            except InputError:
                if not self.simulation.is_running:  # a plugin failed, not an action
                    raise
                result = self._start_interval(self._select_valid_actions(actions, rejected))

        sample, is_terminated = None, False
        if isinstance(result, _SuspendedFrame):
            self._frame, sample = result, result.sample
            self._state = sample.stream.state or self._state
        else:
            self._frame, self._interval, self._state = None, None, result.state
            is_terminated = result.state.status != "ok" or "collapsed" in result.outcomes
            self._remaining_steps = 0 if is_terminated else self._remaining_steps - 1
            if result.outcomes:
                # Otherwise the window's shedding and lost units are free in the last step.
                self._state = self._count_lost_load(result.state)
        reward = float(self._compute_reward(self._state, sample))
        is_truncated = not self._remaining_steps and not is_terminated
        observation = self._encoder.encode_observation(self._state, sample)
        return observation, reward, is_terminated, is_truncated, self._build_info(rejected)

    @property
    def state(self) -> State:
        """The solved state of the latest observation."""
        return self._state

    def close(self) -> None:
        self._abandon_interval()
        if self.simulation.is_running:
            self.simulation.finish()

    def _prepare_input_state(self) -> None:
        self._frame_count, self._input_state = 0, self.simulation.input_state
        if sigma := self._settings.load_noise:
            factors = self.np_random.normal(1.0, sigma, len(self._input_state.load_mw))
            self._input_state = self._input_state.scale_loads(factors.clip(0.0))

    def _start_interval(self, actions: Sequence[Action]) -> StepResult | _SuspendedFrame:
        if not self._is_by_frame:
            return self.simulation.step(actions, input_state=self._input_state)
        self._interval = greenlet(self.simulation.step)
        return self._interval.switch(actions, input_state=self._input_state)

    def _select_valid_actions(self, actions: Sequence[Action], rejected: list[str]) -> list[Action]:
        accepted: list[Action] = []

        def accept_action(action: Action) -> None:
            self.simulation.validate_actions([*accepted, action])
            accepted.append(action)

        self._try_each(actions, accept_action, rejected)
        return accepted

    def _count_lost_load(self, state: State) -> State:
        """Return `state` with the load that its windows disconnected counted as unserved."""
        after = self.simulation.loop.controls.update_state(self._input_state)
        unserved_mw = after.drop_deenergized_islands().unserved_mw
        return state.replace(unserved_mw=np.maximum(state.unserved_mw, unserved_mw))

    def _suspend_at_frame(self, sample: PmuSample, apply_action: Callable[[Action], None]) -> None:
        self._frame_count += 1
        if sample.valid and self._frame_count % self._settings.frames_per_step == 0:
            caller = getcurrent().parent
            assert caller is not None
            caller.switch(_SuspendedFrame(sample, apply_action))

    def _abandon_interval(self) -> None:
        interval, self._interval, self._frame = self._interval, None, None
        if interval:
            interval.parent = getcurrent()
            interval.throw()

    def _validate_start_step(self, start_step: int) -> None:
        if not 0 <= start_step <= self._step_count - self._episode_steps:
            raise InputError(
                f"make_env: an episode of {self._episode_steps} steps from step {start_step} is "
                f"outside the scenario's {self._step_count} steps"
            )

    def _build_info(self, rejected: list[str]) -> dict[str, Any]:
        time_ns = self._frame.sample.time_ns if self._frame else self._state.time_ns
        return {"time_ns": time_ns, "in_window": bool(self._frame), "rejected": "\n".join(rejected)}

    @staticmethod
    def _try_each(
        actions: Sequence[Action], apply_action: Callable[[Action], None], rejected: list[str]
    ) -> None:
        for action in actions:
            try:
                apply_action(action)
            except InputError as error:
                rejected.append(str(error))
