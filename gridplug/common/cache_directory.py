"""Selection of a writable directory for compiled and generated code."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from functools import cache
from pathlib import Path


@cache
def find_cache_directory(name: str, preferred: Path | None = None) -> Path:
    """Return an existing, writable directory for the cache `name`.

    It is the first usable of `preferred` (which may start with "~"), the user's cache directory,
    and a private directory among the temporary files.
    """
    if preferred is not None:
        directory = Path(os.path.expanduser(preferred))
        if directory.is_absolute() and _create_writable_directory(directory):
            return directory

    from platformdirs import user_cache_path

    directory = user_cache_path("gridplug", appauthor=False) / name
    if not (directory.is_absolute() and _create_writable_directory(directory)):
        directory = _create_private_directory() / name
        directory.mkdir(exist_ok=True)
    return directory


def _create_writable_directory(directory: Path, mode: int = 0o777) -> bool:
    try:
        directory.mkdir(mode, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def _create_private_directory() -> Path:
    """Return a temporary directory that no other user can write, since caches contain code."""
    if sys.platform != "win32":
        directory = Path(tempfile.gettempdir(), f"gridplug-cache-{os.getuid()}")
        if _create_writable_directory(directory, 0o700):
            status = directory.lstat()
            is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
            if is_private and stat.S_ISDIR(status.st_mode):
                return directory
    directory = Path(tempfile.mkdtemp(prefix="gridplug-cache-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
