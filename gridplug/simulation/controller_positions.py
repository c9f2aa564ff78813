"""Carries the positions of automatic tap changers and shunts from one step to the next."""

import numpy as np

from gridplug.grid import Grid, State
from gridplug.grid.network_controls import apply_shunt_steps
from gridplug.grid.taps import apply_tap_positions
from gridplug.results.storage.recorder import Recorder
from gridplug.simulation.loop_state import LoopState


class ControllerPositions:
    def __init__(self, case: Grid, recorder: Recorder) -> None:
        self._case, self._grid, self._recorder = case, case, recorder
        self._has_automatic_taps = bool(case.taps and case.taps.automatic.any())
        self._has_automatic_shunts = bool(case.shunts.automatic.any())

    def restore_positions(self, state: State, loop: LoopState) -> State:
        """Return `state` with the controllers where the previous step left them."""
        # While nothing moves, the grid is the same object, with its cached factorizations.
        if loop.tap_position is not None:
            self._grid = apply_tap_positions(self._grid, loop.tap_position)
        if loop.shunt_step is not None:
            self._grid = apply_shunt_steps(self._grid, loop.shunt_step)
        return state if self._grid is self._case else state.replace(grid=self._grid)

    def save_positions(self, solved: State, loop: LoopState) -> None:
        """Record the positions in `solved`, and keep those of the controllers in `loop`."""
        case, taps, shunts, time_ns = (
            self._case,
            solved.grid.taps,
            solved.grid.shunts,
            solved.time_ns,
        )
        if taps and case.taps and self._has_automatic_taps:
            loop.tap_position = np.where(case.taps.automatic, taps.position, case.taps.position)
        if self._has_automatic_shunts:
            loop.shunt_step = np.where(case.shunts.automatic, shunts.step, case.shunts.step)
        if taps and (self._has_automatic_taps or loop.controls.tap_positions):
            self._recorder.add_record("grid/tap_pos", time_ns, taps.position, "", taps.ids)
        if self._has_automatic_shunts or loop.controls.shunt_steps:
            self._recorder.add_record("grid/shunt_step", time_ns, shunts.step, "", shunts.ids)
