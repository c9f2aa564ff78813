"""`gridplug.make_env`, which is importable without Gymnasium."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from gridplug.errors import InputError
from gridplug.host.specs import PluginArguments
from gridplug.scenario.loader import ScenarioSource

if TYPE_CHECKING:
    from gridplug.workflows.environment.actions import ActionSource
    from gridplug.workflows.environment.core import GridEnvironment
    from gridplug.workflows.environment.reward import RewardSource


def make_env(
    scenario: ScenarioSource,
    *,
    plugins: PluginArguments = (),
    overrides: Mapping[str, Any] | None = None,
    observations: Sequence[str] | None = None,
    actions: "ActionSource" = None,
    reward: "RewardSource" = None,
    step_by: Literal["interval", "frame"] = "interval",
    frames_per_step: int = 1,
    episode_steps: int | None = None,
    start_steps: Sequence[int] | None = None,
    load_noise: float = 0.0,
    record: bool = False,
) -> "GridEnvironment":
    """Return a `gymnasium.Env` whose episodes are runs of `scenario`.

    `observations` names the parts of the observation vector. `actions` is a list of choices, or a
    mapping from control type to elements; the default toggles one branch. `reward` overrides the
    default prices, or is a function. With `step_by="frame"`, the agent also acts on every
    `frames_per_step`-th PMU frame of a window. An episode has `episode_steps` intervals from a
    random index among `start_steps`. `load_noise` is the relative standard deviation of each load.
    With `record`, `environment.simulation.results` has the episode's results.
    """
    try:
        from gridplug.workflows.environment.core import GridEnvironment
    except ModuleNotFoundError as error:
        raise InputError(f'make_env needs {error.name}: pip install ".[gymnasium]"') from None
    return GridEnvironment(
        scenario,
        plugins=plugins,
        overrides=overrides,
        observations=observations,
        actions=actions,
        reward=reward,
        settings={
            "step_by": step_by,
            "frames_per_step": frames_per_step,
            "episode_steps": episode_steps,
            "start_steps": start_steps,
            "load_noise": load_noise,
            "record": record,
        },
    )
