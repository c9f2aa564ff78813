"""The `[profiles]` and `[recording]` tables."""

from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gridplug.common.settings import (
    CaseInsensitive,
    DurationNs,
    Positive,
    ScalarAsList,
    Settings,
    validate_settings,
    validate_time_zone,
)
from gridplug.common.timebase import SECOND_NS
from gridplug.io.c37118.address import Transport, parse_address


def _validate_table_source(value: Any) -> Any:
    if not (value is None or isinstance(value, str | PathLike) or hasattr(value, "columns")):
        raise ValueError(f"must be the path of a file or a DataFrame, not {value!r:.60}")
    return value


class TableSettings(Settings):
    """Conventions that the cells of a table may leave ambiguous."""

    dates: Annotated[Literal["day-first", "month-first"], CaseInsensitive] | None = None
    """Field order of dates such as 01/02/2026. By default it is inferred from the rows."""
    zone: Annotated[str, AfterValidator(validate_time_zone)] = "UTC"
    """Time zone of timestamps with no offset, such as "Europe/Berlin" or "-05:00"."""
    decimal: Annotated[Literal["point", "comma"], CaseInsensitive] | None = None
    """Decimal separator. By default it is inferred from the numbers."""
    time_column: Annotated[list[str], ScalarAsList, Field(max_length=2)] = []
    """Name of the time column, or a list of the date column and the time or period column."""


class ColumnSettings(Settings):
    """The source of one profile in a table."""

    column: str
    """Name of the column."""
    where: dict[str, str | int] = {}
    """Selects the rows in which each of these columns has the given value."""
    scale: float = 1.0
    """Factor on the values."""


def _expand_column_name(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


class ProfileLayout(TableSettings):
    """The layout of a profile table."""

    timestamps: Annotated[Literal["start", "middle", "end"], CaseInsensitive] | None = None
    """Position of a timestamp in its interval. Defaults to what the header states, else "start"."""
    period_ns: DurationNs | None = Field(default=None, alias="period", gt=0)
    """Length of the numbered periods of a day. By default it is inferred from their count."""
    missing_values: Annotated[list[float], ScalarAsList] = []
    """Numbers that mark missing data, in addition to sentinels such as -9999."""
    columns: dict[str, Annotated[ColumnSettings, BeforeValidator(_expand_column_name)]] = {}
    """Maps an id, "load_scale" or a shape to a column name, or to a table with `column`."""


class ProfileFileSettings(ProfileLayout):
    """A profile table whose layout keys override those of `[profiles]`."""

    file: Annotated[Any, AfterValidator(_validate_table_source)]
    """Path of the table, or a DataFrame."""


def _validate_profile_source(value: Any) -> Any:
    if isinstance(value, dict):
        return validate_settings(ProfileFileSettings, value, "")
    return _validate_table_source(value)


class ProfileSettings(ProfileLayout):
    """Time series of load and generation."""

    actual: Annotated[Any, AfterValidator(_validate_profile_source)] = None
    """Actual values: a path, a DataFrame, or a table of `file` and its own layout keys."""
    forecast: Annotated[Any, AfterValidator(_validate_profile_source)] = None
    """Forecast values, in the same forms. Without `actual`, they are also the actual values."""
    shapes: dict[str, Annotated[list[str], ScalarAsList]] = {}
    """Maps a column of factors to the ids or id patterns of the loads and units that it scales."""
    use_forecast_as_actual: bool = False
    """Whether the steps use the forecast instead of the actual values, as in a day-ahead study."""

    def resolve_source(self, name: str) -> tuple[Any, "ProfileSettings"]:
        """Return the path or DataFrame of `name`, "actual" or "forecast", and its settings."""
        source = getattr(self, name)
        if not isinstance(source, ProfileFileSettings):
            return source, self
        layout = {key: getattr(source, key) for key in source.model_fields_set - {"file"}}
        return source.file, self.model_copy(update=layout)


class PmuChannels(Settings):
    """The source of one PMU's measurements: columns, COMTRADE channels or a stream's phasor."""

    frequency: str | None = None
    """Name of the frequency column or channel."""
    frequency_unit: (
        Annotated[Literal["hz", "mhz", "pu", "hz deviation", "mhz deviation"], CaseInsensitive]
        | None
    ) = None
    """Unit of `frequency`. Defaults to that in the file, else Hz."""
    magnitude: str | None = None
    """Name of the voltage magnitude column or channel."""
    magnitude_unit: Annotated[Literal["pu", "v", "kv"], CaseInsensitive] | None = None
    """Unit of `magnitude`. Defaults to that in the file, else it is inferred from the values."""
    angle: str | None = None
    """Name of the voltage angle column or channel."""
    angle_unit: Annotated[Literal["deg", "rad"], CaseInsensitive] | None = None
    """Unit of `angle`. Defaults to that in the file, else degrees."""
    status: str | None = None
    """Name of the column or channel with the STAT word of IEEE C37.118."""
    phases: Annotated[list[str], ScalarAsList] = []
    """Names of one or three COMTRADE channels with voltage waveforms."""
    station: str | int | None = None
    """Station name or ID code of the PMU in a live stream."""
    phasor: str | None = None
    """Name of that station's voltage phasor. Defaults to the positive sequence."""

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        for key in ("frequency", "magnitude", "angle"):
            if getattr(self, f"{key}_unit") and not getattr(self, key):
                raise ValueError(f"{key}_unit needs {key}")
        if not self.model_fields_set:
            raise ValueError("name at least one channel")
        if self.phases and (len(self.phases) not in (1, 3) or len(self.model_fields_set) > 1):
            raise ValueError("phases takes one or three names, and no other key")
        return self


def _validate_address(address: str) -> str:
    parse_address(address)
    return address


_LIVE_KEYS = {"id_code", "transport", "duration_ns", "timeout_ns"}
_LIVE_CHANNEL_KEYS = {"station", "phasor"}
_TABLE_KEYS = {"dates", "decimal", "time_column", "time_unit", "time_base"}


class RecordingSettings(TableSettings):
    """PMU frames from a file or a live stream, which replace a simulated grid."""

    file: str | None = None
    """Path of a table of frames, or of a COMTRADE .cfg or .cff file."""
    address: Annotated[str, AfterValidator(_validate_address)] | None = None
    """Address of an IEEE C37.118.2 stream, as "HOST:PORT"."""
    id_code: int | None = Field(default=None, ge=0, le=65_535)
    """ID code of the stream. Required with `address`."""
    transport: Annotated[Transport, CaseInsensitive] = "tcp"
    """The protocol: "tcp", "udp", or "udp-listen" to bind `address` and send nothing."""
    duration_ns: DurationNs | None = Field(default=None, alias="duration", gt=0)
    """Length of the stream to read. By default it is read until Ctrl-C or `timeout`."""
    timeout_ns: DurationNs = Field(default=10 * SECOND_NS, alias="timeout", gt=0)
    """Wall-clock time without a frame, despite reconnecting, after which the stream has ended."""
    f_hz: Positive | None = None
    """Nominal frequency in Hz. By default the source states it, or it is inferred."""
    base_kv: Positive | dict[str, Positive] | None = None
    """Nominal line-to-line voltage in kV that converts volts to pu, for all PMUs or by PMU id."""
    channels: dict[str, PmuChannels] = {}
    """The channels of each PMU, by its id. By default they are identified by their names."""
    time_unit: Annotated[Literal["s", "ms", "us", "ns", "ticks"], CaseInsensitive] | None = None
    """Unit of numeric times; "ticks" are .NET's. By default it is inferred from the values."""
    time_base: int | None = Field(default=None, gt=0)
    """Counts per second in a FRACSEC column. By default it is inferred from the values."""

    @property
    def is_comtrade(self) -> bool:
        return (self.file or "").lower().endswith((".cfg", ".cff"))

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.file is None) == (self.address is None):
            raise ValueError("set either file or address")
        if self.address and self.id_code is None:
            raise ValueError("address needs id_code, the ID code of the stream")
        source, unsupported = "a table", _LIVE_KEYS | _LIVE_CHANNEL_KEYS | {"phases"}
        if self.address:
            file_keys = PmuChannels.model_fields.keys() - _LIVE_CHANNEL_KEYS
            source, unsupported = "a live stream", _TABLE_KEYS | file_keys | {"zone"}
        elif self.is_comtrade:
            source, unsupported = "a COMTRADE file", _LIVE_KEYS | _LIVE_CHANNEL_KEYS | _TABLE_KEYS
        keys = self.model_fields_set.union(*(c.model_fields_set for c in self.channels.values()))
        if unused := keys & unsupported:
            raise ValueError(f"{min(unused).removesuffix('_ns')} has no effect on {source}")
        return self
