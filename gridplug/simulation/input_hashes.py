"""Hashes the inputs of a run, so that a resume can detect changes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridplug.host.specs import PluginSpec
from gridplug.scenario.loader import ScenarioFile
from gridplug.scenario.timeline import Timeline

_MAX_FILE_NAME_LENGTH = 255


def compute_input_hashes(
    scenario: ScenarioFile, specs: Sequence[PluginSpec], timeline: Timeline | None
) -> dict[str, str]:
    """Return a hash of each input that affects the results. The keys appear in error messages."""
    settings = scenario.settings
    inputs: dict[str, Any] = {"its settings": json.dumps(scenario.json_tables)}
    if settings.dynamics and settings.dynamics.data:
        inputs["its dynamic data"] = settings.dynamics.data
    if settings.recording and settings.recording.file:
        path = scenario.base_directory / settings.recording.file
        data_suffixes = (".dat", ".DAT") if settings.recording.is_comtrade else ()
        inputs["its recording"] = [path, *map(path.with_suffix, data_suffixes)]
    if timeline:
        inputs["its case"] = timeline.grid.replace(source_model=None)
        inputs["its profiles"] = [
            profiles and dict(profiles.columns)
            for profiles in (timeline.actual, timeline.forecast_profiles)
        ]
    for spec in specs:
        paths = [
            spec.base_directory / value
            for value in spec.settings.values()
            if isinstance(value, str | Path)
        ]
        use = spec.use if isinstance(spec.use, str) else type(spec.use).__name__
        inputs[f"plugin '{spec.name}'"] = [
            use,
            spec.shadow,
            spec.settings,
            spec.source_path,
            *paths,
        ]
    hashes = {}
    for name, value in inputs.items():
        _update_digest(digest := hashlib.sha256(), value)
        hashes[name] = digest.hexdigest()[:16]
    return hashes


def _update_digest(digest: Any, value: Any) -> None:
    if isinstance(value, np.ndarray):
        digest.update(np.ascontiguousarray(value))
    elif isinstance(value, Path):
        if len(value.name) < _MAX_FILE_NAME_LENGTH and value.is_file():
            digest.update(value.read_bytes())
    elif is_dataclass(value):
        _update_digest(digest, [getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, dict):
        _update_digest(digest, list(value.items()))
    elif isinstance(value, list) or (isinstance(value, tuple) and set(map(type, value)) != {str}):
        for entry in value:
            _update_digest(digest, entry)
    elif callable(value):  # its repr has an address, which differs between processes
        digest.update(getattr(value, "__qualname__", type(value).__qualname__).encode())
    else:
        digest.update(repr(value).encode())
