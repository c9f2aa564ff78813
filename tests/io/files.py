"""Helpers that write a profile file and read it back."""

import pytest

from gridplug import InputError
from gridplug.io.profiles import read_profiles
from gridplug.io.settings import ProfileSettings
from gridplug.scenario.schema import TimeSettings
from gridplug.scenario.timeline import Profiles, build_time_grid
from gridplug.testing import triangle


class ProfileFile:
    """A profile of `grid` (default: the triangle) in `directory`, with the reader's notes."""

    def __init__(self, directory, grid=None):
        self.path = directory / "day.csv"
        self.grid = grid or triangle()
        self.notes = []

    def read_series(self, text=None, **settings):
        if text is not None:
            self.path.write_bytes(text.encode())
        columns = read_profiles(
            self.path, self.grid, ProfileSettings(**settings), self.notes.append
        )
        # A run over the whole profile rejects any gap.
        build_time_grid(TimeSettings(), [Profiles(str(self.path), columns)], None, "scenario")
        return columns

    def read_values(self, text=None, **settings):
        profiles = self.read_series(text, **settings)
        return {key: series.values.tolist() for key, series in profiles.items()}

    def read_error(self, text=None, **settings):
        with pytest.raises(InputError) as caught:
            self.read_series(text, **settings)
        assert str(caught.value).startswith(str(self.path))
        return str(caught.value)


def format_hourly_csv(header, *rows, separator=","):
    """Return a table with one of `rows` for each hour from midnight. None omits that hour."""
    lines = [f"time{separator}{header}"]
    for hour, row in enumerate(rows):
        if row is not None:
            lines.append(f"2026-07-01 {hour:02}:00{separator}{row}")
    return "\n".join(lines) + "\n"
