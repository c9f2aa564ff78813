"""The exception hierarchy. Callers branch on these classes, never on message text."""

from collections.abc import Iterator
from contextlib import contextmanager


class GridplugError(Exception):
    """An expected failure. The command line prints its message and exits with status 1."""


class InputError(GridplugError, ValueError):
    """Invalid input. The message names the file, the location and the cause. Exit status 2."""


class UnknownElementError(InputError):
    """An id that is not in the grid or the stream."""


class IneffectiveActionError(InputError):
    """An action cannot take effect. The message names the element and the reason."""


class ResumeError(InputError):
    """A run cannot be resumed from its results file."""


class NoGridError(GridplugError):
    """A plugin accessed `run.grid` in a run that has only PMU frames."""


class PluginError(GridplugError):
    """A plugin raised an exception, or a hook returned an invalid value."""


class InvalidHookResultError(GridplugError):
    """A hook returned an invalid value. The host adds the plugin, the hook and the time."""


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Convert a `ValueError` from the block to an `InputError` that starts with `location`."""
    try:
        yield
    except ValueError as error:
        error_class = type(error) if isinstance(error, InputError) else InputError
        raise error_class(f"{location}: {error}") from None


def raise_if_interrupted(error: BaseException) -> None:
    """Raise `KeyboardInterrupt` if `error` wraps one, as a `SystemError` from a kernel does."""
    cause: BaseException | None = error
    while isinstance(cause, SystemError):
        cause = cause.__cause__ or cause.__context__
    if cause is not error and isinstance(cause, KeyboardInterrupt):
        raise cause from None
