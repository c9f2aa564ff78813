"""Saves and restores `LoopState` and plugin state in the results journal."""

from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from gridplug.errors import ResumeError
from gridplug.host.manager import PluginManager
from gridplug.host.plugin_state import PluginSerializer, decode_value, encode_value
from gridplug.results.storage.recorder import Recorder
from gridplug.results.store import find_latest_run_path, read_last_checkpoint
from gridplug.simulation.loop_state import LoopState

# A checkpoint of another version is ignored, and the run repeats from its first step.
CHECKPOINT_VERSION = 2
MIN_INTERVAL_S = 1.0
MAX_TIME_FRACTION = 0.02
"""The largest fraction of a run's wall time that checkpoints may use."""


class ResumePoint(NamedTuple):
    is_finished: bool
    checkpoint: dict[str, Any] | None
    journal_end: int
    """The file offset at which the checkpoint's block ends."""


class Checkpointer:
    """Construct it after `on_start`. A resume repeats the steps since the last checkpoint."""

    def __init__(self, manager: PluginManager, recorder: Recorder) -> None:
        self._contexts, self._recorder = manager.contexts, recorder
        self._serializers = {}
        for loaded in manager.plugins:
            context = manager.contexts[loaded.name]
            self._serializers[loaded.name] = PluginSerializer(loaded.plugin, (context, context.rng))
        self._next_save_s = 0.0

    def save_if_due(self, loop: LoopState) -> None:
        start_s = perf_counter()
        if start_s < self._next_save_s:
            return
        checkpoint = {
            "version": CHECKPOINT_VERSION,
            "loop": encode_value(loop.to_dict()),
            # Only plugins read the latest records.
            "latest": encode_value(self._recorder.latest if self._serializers else {}),
            "plugins": self.serialize_plugins(),
        }
        self._recorder.journal.add_message("checkpoint", checkpoint)
        self._recorder.journal.commit_block()
        end_s = perf_counter()
        self._next_save_s = end_s + max(MIN_INTERVAL_S, (end_s - start_s) / MAX_TIME_FRACTION)

    def serialize_plugins(self) -> dict[str, dict[str, Any]]:
        """Return each instance's encoded state, or the reason under the key "error"."""
        return {
            name: serializer.serialize_state()
            | {"rng": self._contexts[name].rng.bit_generator.state}
            for name, serializer in self._serializers.items()
        }

    def restore_checkpoint(self, checkpoint: dict[str, Any]) -> LoopState:
        """Restore the plugins and the latest records, and return the loop's state."""
        self._recorder.latest = decode_value(checkpoint["latest"])
        for name, serializer in self._serializers.items():
            serializer.restore_state(checkpoint["plugins"][name])
            self._contexts[name].rng.bit_generator.state = checkpoint["plugins"][name]["rng"]
        return LoopState.from_dict(decode_value(checkpoint["loop"]))


def find_resume_point(path: Path, input_hashes: dict[str, str]) -> ResumePoint | None:
    """Return where the run in `path` stopped, or None if there is no such run.

    Raises `ResumeError` if its inputs differ from `input_hashes`, or a plugin was not saved.
    """
    run_path = find_latest_run_path(path)
    if not run_path.exists() or not run_path.stat().st_size:
        return None
    metadata, checkpoint, journal_end = read_last_checkpoint(path)
    stored = metadata.get("inputs", input_hashes)
    if changed := [
        key for key in stored | input_hashes if stored.get(key) != input_hashes.get(key)
    ]:
        raise ResumeError(
            f"{path} cannot be resumed: the scenario has changed since that run, in "
            f"{' and '.join(changed)}. Undo the change, or start a new run."
        )
    if not checkpoint or checkpoint.get("version") != CHECKPOINT_VERSION:
        return ResumePoint(metadata.get("status") == "finished", None, 0)
    for name, plugin_state in checkpoint["plugins"].items():
        if "error" in plugin_state:
            raise ResumeError(
                f"{path} cannot be resumed: plugin '{name}' was not saved, because "
                f"{plugin_state['error']}. Keep its state in arrays and JSON values, list derived "
                "attributes in `caches`, or define save_state and load_state; then start a new run."
            )
    return ResumePoint(False, checkpoint, journal_end)
