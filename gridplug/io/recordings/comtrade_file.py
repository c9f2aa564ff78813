"""Loads a COMTRADE record with the `comtrade` package, and validates what it does not."""

import re
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import comtrade
import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.common.files import raise_if_larger
from gridplug.common.timebase import parse_time_zone, to_timestamp_ns
from gridplug.errors import InputError
from gridplug.io.cases.case import read_case_text
from gridplug.io.recordings.raw_recording import MAX_VALUES
from gridplug.io.tabular.reader import MAX_BYTES, MAX_COLUMNS
from gridplug.io.tabular.text_table import normalize_whitespace

_CFF_CONFIGURATION = re.compile(rb"file type: cfg ---\s*\n(.*?)--- file type", re.I | re.S)
_PARSE_ERRORS = (comtrade.ComtradeError, ValueError, IndexError, TypeError, OverflowError)


class AnalogChannel(NamedTuple):
    name: str
    phase: str
    circuit: str
    unit: str
    values: Floats
    """Primary values in `unit`."""
    skew_s: float
    primary_rating: float
    """The primary rating of the instrument transformer, or 0 if the file gives none."""


class ComtradeRecord(NamedTuple):
    station: str
    nominal_hz: float
    """0 if the file gives none."""
    start_ns: int
    t_s: Floats
    analogs: list[AnalogChannel]
    digitals: dict[str, Bools]


def find_data_file(path: Path) -> Path:
    """Return the .dat file of the .cfg file `path`, in either letter case; a .cff is its own."""
    if path.suffix.lower() == ".cff":
        return path
    uppercase = path.with_suffix(".DAT")
    return uppercase if uppercase.exists() else path.with_suffix(".dat")


def load_comtrade(path: Path, default_zone: tzinfo) -> ComtradeRecord:
    """Read the .cfg or .cff file `path`. `default_zone` applies unless it states an offset."""
    data_path = find_data_file(path)
    record = comtrade.Comtrade(
        ignore_warnings=True, use_numpy_arrays=True, use_double_precision=True
    )
    try:
        for file_path in (path, data_path):
            raise_if_larger(file_path, MAX_BYTES)
        data = data_path.read_bytes()
        if data_path == path:
            match = _CFF_CONFIGURATION.search(data)
            _check_size(path, match[1].decode(errors="replace") if match else "")
            record.load(str(path))
        else:
            _check_size(path, text := read_case_text(path))
            record.read(text, data)
        return _convert_record(path, record, default_zone)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None
    except _PARSE_ERRORS as error:
        raise InputError(f"{path}: not a valid COMTRADE record ({error}).") from None


def _check_size(path: Path, text: str) -> None:
    """Check the declared counts, because the package allocates them before reading any data."""
    counts = [int(count) for count in re.findall(r"\d+", "".join(text.split("\n")[1:2]))]
    if max(counts, default=0) <= MAX_COLUMNS:
        configuration = comtrade.Cfg(ignore_warnings=True)
        configuration.read(text)
        channel_count = configuration.analog_count + configuration.status_count + 1
        if configuration.sample_rates[-1][1] * channel_count <= MAX_VALUES:
            return
    limits = f"{MAX_COLUMNS:,} channels or {MAX_VALUES:,} values"
    raise InputError(f"{path}: the record exceeds the limit of {limits}.")


def _convert_record(path: Path, record: Any, default_zone: tzinfo) -> ComtradeRecord:
    t_s = np.asarray(record.time)
    if len(t_s) < 2:
        raise InputError(f"{path}: the record needs at least two samples.")
    # The package pads a truncated file with zeros.
    for index in np.flatnonzero(~(np.diff(t_s) > 0))[:1]:
        raise InputError(
            f"{find_data_file(path)}, sample {index + 2}: the time does not increase. Is the file "
            f"truncated? {path.name} declares {len(t_s):,} samples."
        )
    start, zone = record.start_timestamp, default_zone
    if start.year < 100:  # The package keeps two-digit years, and gives a missing date the year 1.
        start = start.replace(year=start.year + (1900 if start.year >= 70 else 2000))
    # The package has no public accessor for the UTC offset of the 2013 revision, such as "-5h30".
    if isinstance(time_code := record.cfg._time_code, str) and time_code.lower() not in ("", "x"):
        zone = parse_time_zone(re.sub(r"^(?=\d)", "+", time_code.lower().replace("h", ":")))
    analogs = []
    for channel, values in zip(record.cfg.analog_channels, record.analog, strict=True):
        has_ratio = channel.secondary > 0 and channel.primary > 0
        if has_ratio and channel.pors.upper() == "S":
            values = values * (channel.primary / channel.secondary)
        texts = map(normalize_whitespace, (channel.name, channel.ph, channel.ccbm, channel.uu))
        rating = channel.primary if has_ratio and channel.primary != channel.secondary else 0.0
        values = np.where(np.isfinite(values), values, np.nan)
        analogs.append(AnalogChannel._make([*texts, values, channel.skew * 1e-6, rating]))
    digitals = zip(record.status_channel_ids, record.status, strict=True)
    start_ns = to_timestamp_ns(start.replace(tzinfo=zone))
    if not 0 <= start_ns + t_s[-1] * 1e9 < 2**62:
        raise InputError(f"{path}: the start time {start} is not in the years 1970 to 2100.")
    return ComtradeRecord(
        normalize_whitespace(record.station_name),
        record.frequency,
        start_ns,
        t_s,
        analogs,
        {name: np.asarray(values, bool) for name, values in digitals},
    )
