"""Selection of the power flow backend by what a case contains."""

from collections.abc import Callable

from gridplug.common.text import format_id_list
from gridplug.errors import InputError
from gridplug.grid import Grid
from gridplug.powerflow.settings import PowerFlowSettings


def select_backend(
    grid: Grid, settings: PowerFlowSettings, add_note: Callable[[str], None]
) -> PowerFlowSettings:
    """Return `settings` with the case's own simulator as the backend, if `grid` requires it."""
    if (source := grid.source_model) is None:
        return settings
    features = format_id_list(source.required_for)
    if "backend" in settings.model_fields_set and settings.backend != source.backend:
        grid.raise_if_unmodeled(f'backend = "{settings.backend}"')
        add_note(f'{grid.name}: backend = "{settings.backend}" omits {features}.')
        return settings
    if "slack" in settings.model_fields_set and settings.slack != "reference":
        raise InputError(
            f'backend = "{source.backend}" assigns the mismatch to the slacks of the net, '
            f'so slack = "{settings.slack}" cannot take effect.'
        )
    if settings.backend != source.backend:
        add_note(
            f"{grid.name}: {source.backend} solves the power flow, because the built-in solver "
            f"lacks {features}. A dispatch or a security check does not model their response."
        )
    return settings.model_copy(update={"backend": source.backend, "slack": "reference"})
