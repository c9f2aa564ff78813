import errno
import importlib.util
import sys
import tempfile

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from gridplug.common.cache_directory import find_cache_directory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME")

KERNEL = """
from gridplug.common.jit import compile_kernel
@compile_kernel
def add_one(value):
    return value + 1
"""


@pytest.fixture(autouse=True)
def isolate_cache_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    find_cache_directory.cache_clear()
    yield
    find_cache_directory.cache_clear()


def import_kernel(directory):
    (directory / "kernel.py").write_text(KERNEL)
    spec = importlib.util.spec_from_file_location("kernel", directory / "kernel.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.add_one


# A regular file in place of a directory is unwritable even for root.


def test_find_cache_directory_falls_back_to_private_temporary_directory(tmp_path):
    assert find_cache_directory("a", tmp_path / "preferred") == tmp_path / "preferred"
    (tmp_path / "cache").touch()
    directory = find_cache_directory("b", tmp_path / "cache" / "preferred")
    assert (directory.parents[1], directory.parent.stat().st_mode & 0o777) == (tmp_path, 0o700)
    assert find_cache_directory("c").parent == directory.parent
    directory.parent.chmod(0o777)
    assert find_cache_directory("d").parent != directory.parent


def test_kernel_of_read_only_installation_is_cached_in_user_directory(tmp_path):
    (tmp_path / "__pycache__").touch()
    assert import_kernel(tmp_path)(1) == 2
    assert len(list((tmp_path / "cache" / "gridplug" / "numba").rglob("*.nbc"))) == 1
    assert numba.config.CACHE_DIR == ""


def test_kernel_runs_if_its_cache_cannot_be_written(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    assert import_kernel(tmp_path)(1) == 2
