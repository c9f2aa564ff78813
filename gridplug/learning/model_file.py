"""Model files: weights, the grid fingerprint and the training ranges. They contain no code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridplug.common.arrays import Floats
from gridplug.errors import InputError
from gridplug.grid import Grid

_JSON_ATTRIBUTES = ("grid_name", "fingerprint", "seed", "scores", "settings")
_RANGE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained surrogate, as `Kit.save` builds it and `gridplug train` writes it."""

    kind: str
    """The method that the weights belong to, such as "dispatch"."""
    weights: Mapping[str, NDArray[Any]]
    """Arrays by name."""
    grid_name: str = ""
    """The name of the training grid."""
    fingerprint: str = ""
    """The fingerprint of the training grid."""
    seed: int = 0
    """The training seed."""
    ranges: Mapping[str, Floats] = field(default_factory=dict)
    """For each input, its minimum and maximum in the training set, stacked along axis 0."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """Metrics on held-out data."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that the plugin needs for inference."""
    path: Path | None = None
    """The model file, if the model has one."""

    @classmethod
    def load(cls, path: str | Path, kind: str | None = None) -> "Model":
        """Read the model file at `path`. Raises `InputError` if `kind` is set and differs."""
        from gridplug.common.hdf5 import MODEL_FORMAT

        path = Path(path)
        if not path.exists():
            raise InputError(f"{path}: no such model file; `gridplug train` makes it")
        with MODEL_FORMAT.open_for_reading(path) as reader:
            attributes = reader.read_attributes()
            if kind not in (None, attributes["kind"]):
                raise InputError(f"{path}: a model for {attributes['kind']}, not for {kind}")
            weights, ranges = reader.read_datasets("weights"), reader.read_datasets("ranges")
            metadata = {name: json.loads(attributes[name]) for name in _JSON_ATTRIBUTES}
        return cls(attributes["kind"], weights, ranges=ranges, path=path, **metadata)

    def write_file(self, path: str | Path) -> None:
        """Write the model to the HDF5 file `path`, atomically."""
        from gridplug.common.hdf5 import MODEL_FORMAT

        with MODEL_FORMAT.open_for_writing(Path(path)) as writer:
            writer.root_attributes["kind"] = self.kind
            for name in _JSON_ATTRIBUTES:
                value = getattr(self, name)
                writer.root_attributes[name] = json.dumps(value, default=_convert_to_json)
            writer.create_datasets("weights", self.weights)
            writer.create_datasets("ranges", self.ranges)

    def require(self, grid: Grid) -> None:
        """Raise `InputError` unless `grid` has the fingerprint of the training grid."""
        if grid.fingerprint != self.fingerprint:
            raise InputError(
                f"{self.path or 'the model'} was trained on {self.grid_name} (fingerprint "
                f"{self.fingerprint}), and this grid is {grid.name} ({grid.fingerprint}). Train "
                "it again, or fine-tune it with `gridplug train --from`."
            )

    def covers(self, name: str, values: ArrayLike, margin: float = 0.0) -> Any:
        """Return whether `values` lie in the training range of the input `name`.

        The range is extended on each side by `margin` times its width. One sample gives one
        boolean, and a batch gives one for each sample.
        """
        minimum, maximum = self.ranges[name]
        tolerance = margin * (maximum - minimum) + _RANGE_TOLERANCE
        in_range = (values >= minimum - tolerance) & (values <= maximum + tolerance)
        return in_range.all(axis=tuple(range(-np.ndim(minimum), 0)))


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else dict(value)
