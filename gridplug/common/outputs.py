"""Output files: the overwrite check, the writer's lock, atomic replacement and write errors."""

import errno
import gc
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from gridplug.errors import GridplugError, InputError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCK_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_INVALID_PATH_ERRNOS = (
    errno.EACCES,
    errno.EEXIST,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
)
_MAX_NAME_BYTES = 240  # leaves room for a suffix within the usual limit of 255

_held_lock_paths: set[Path] = set()


def raise_if_exists(path: Path, force: bool) -> None:
    """Raise `InputError` if `path` exists and `force` is false."""
    if not force and os.path.lexists(path):
        raise InputError(
            f"{path} exists already. Choose another name, or give --force to replace it."
        )


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to `InputError` if `path` is unusable, and else to `GridplugError`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or " ".join(str(error).split())
        if error.errno in _DISK_FULL_ERRNOS:
            raise GridplugError(f"{path}: not enough disk space to write it: {cause}") from error
        error_class = InputError if error.errno in _INVALID_PATH_ERRNOS else GridplugError
        raise error_class(f"{path}: cannot write the file: {cause}") from error


def get_sibling_path(path: Path, template: str) -> Path:
    """Return the file beside `path` whose name is `template`, with "{}" as the name of `path`."""
    name = os.fsencode(path.name)
    stem = path.name if len(name) <= _MAX_NAME_BYTES else hashlib.sha256(name).hexdigest()
    return path.parent / template.format(stem)


def get_partial_path(path: Path) -> Path:
    """Return the file of an unfinished run that will replace the existing results at `path`."""
    return get_sibling_path(path, "{}.partial")


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Be the only writer of `path`. Raises `InputError` if there is another, in any process.

    It creates the parent directory, and removes the temporary file of a killed writer.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        with convert_write_errors(path):
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: cannot write the file: it is a directory or a device")
            path.parent.mkdir(parents=True, exist_ok=True)
            lock_path = _get_lock_path(path)
            if lock_path in _held_lock_paths:
                gc.collect()  # An abandoned `Simulation` releases its lock when it is collected.
            lock = FileLock(lock_path, timeout=0, thread_local=False)
            try:
                stack.enter_context(lock)
            except Timeout:
                raise InputError(f"{path}: another run is still writing it") from None
            except OSError as error:
                if error.errno not in _NO_LOCK_ERRNOS:  # Some network file systems have no locks.
                    remove_file(lock_path)
                    raise
        # This precedes the release; filelock rejects a lock on a file that has been unlinked.
        stack.callback(remove_file, lock_path)
        _held_lock_paths.add(lock_path)
        stack.callback(_held_lock_paths.discard, lock_path)
        remove_file(get_sibling_path(path, ".{}.tmp"))
        yield


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` only once it is complete and on disk.

    It acquires the lock of `path` unless this process holds it, and converts write errors.
    """
    with ExitStack() as stack:
        if _get_lock_path(path) not in _held_lock_paths:
            stack.enter_context(lock_output(path))
        temporary_path = get_sibling_path(path, ".{}.tmp")
        with convert_write_errors(path):
            file = temporary_path.open("x+b")
            stack.callback(remove_file, temporary_path)
            with file:
                yield file
                flush_to_disk(file)
            temporary_path.replace(path)


def flush_to_disk(file: IO[bytes]) -> None:
    """Write the buffers of `file` to the device, which reports any delayed write error."""
    file.flush()
    os.fsync(file.fileno())


def remove_file(path: Path) -> None:
    """Delete `path` if possible."""
    with suppress(OSError):
        path.unlink()


def _get_lock_path(path: Path) -> Path:
    return get_sibling_path(Path(os.path.realpath(path.parent), path.name), ".{}.lock")
