"""A disk cache of the code that is generated from each model's equations, for both backends.

ANDES's cache covers about 100 models, is written in place, and is reloaded for every system. This
cache contains only the models in use, and is safe for concurrent processes.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from gridplug.common.cache_directory import find_cache_directory
from gridplug.errors import GridplugError

_LOADED_MODULES: dict[str, ModuleType] = {}


def load_model_code(models: dict[str, Any]) -> dict[str, ModuleType]:
    """Return the generated module of each ANDES model in `models`, generating it if necessary."""
    if unloaded := {name: model for name, model in models.items() if name not in _LOADED_MODULES}:
        directory = _find_directory() / sys.modules["andes"].__version__
        paths = {
            name: directory / f"{name}_{model.get_md5()}.py" for name, model in unloaded.items()
        }
        if not all(path.exists() for path in paths.values()):
            _generate_code(unloaded, paths, directory)
        _LOADED_MODULES.update({name: _import_file(path) for name, path in paths.items()})
    return {name: _LOADED_MODULES[name] for name in models}


def import_source(name: str, source: str) -> ModuleType:
    """Return `source` as the module `name`, from a file of the cache. `name` must identify it."""
    path = _find_directory() / "kernels" / f"{name}.py"
    if not path.exists():
        with _open_staging_directory(path.parent) as staging_directory:
            if not path.exists():  # Replacing it would invalidate numba's cache.
                (staging_directory / path.name).write_text(source, "utf-8")
                (staging_directory / path.name).replace(path)
    return _import_file(path)


def _find_directory() -> Path:
    return find_cache_directory("andes", Path("~/.andes/gridplug"))


@contextmanager
def _open_staging_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory`, and yield a temporary one. Readers do not lock, so move files from it."""
    from filelock import FileLock

    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"), TemporaryDirectory(dir=directory) as name:
            yield Path(name)
    except OSError as error:
        raise GridplugError(
            f"{directory}: cannot write the generated code: {error.strerror or error}"
        ) from error


def _generate_code(models: dict[str, Any], paths: dict[str, Path], directory: Path) -> None:
    with _open_staging_directory(directory) as staging_directory:
        missing = [name for name, path in paths.items() if not path.exists()]
        if missing:
            print(f"ANDES is generating code for its models, once, in {directory}", file=sys.stderr)
        for name in missing:
            model = type(models[name])(system=None, config=None)
            model.prepare(quick=True, pycode_path=str(staging_directory))
            (staging_directory / f"{name}.py").replace(paths[name])


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
