"""Formatting of numbers, times and counts for the text summary and the HTML pages."""

from collections.abc import Sequence

import pandas as pd

RATING_NUMERALS: dict[float, str] = {1: "I", 2: "II", 3: "III", 4: "IV"}


def format_value_counts(labels: pd.Series) -> str:
    """Return the count of each value of `labels`, most frequent first: "22 ok, 2 diverged"."""
    return ", ".join(f"{count:,} {label}" for label, count in labels.value_counts().items())


def format_time(time: pd.Timestamp, step_times: Sequence[pd.Timestamp] = ()) -> str:
    """Format `time`, omitting the date if all `step_times` are on the same day as `time`."""
    time_of_day = f"{time:%H:%M:%S}" if time.second else f"{time:%H:%M}"
    is_same_day = len(step_times) and step_times[0].date() == step_times[-1].date() == time.date()
    return time_of_day if is_same_day else f"{time:%Y-%m-%d} {time_of_day}"


def format_number(value: float) -> str:
    """Format `value` to at least four significant digits. NaN becomes an empty string."""
    if pd.isna(value):
        return ""
    if 1000 <= abs(value) < 1e13:
        return f"{value:,.0f}"
    return "0" if abs(value) < 1e-9 else f"{value:.4g}"
