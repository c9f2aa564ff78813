"""Import cycles, function names, package contents and import time. import-linter checks layers."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.helpers import write_scenario

ROOT = Path(__file__).parent.parent
PACKAGES = [ROOT / "gridplug", *ROOT.glob("adapters/gridplug_*"), *ROOT.glob("plugins/gridplug_*")]
MODULES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in package.rglob("*.py")
}


def find_imported_modules(name):
    """Return the project's modules that `name` imports anywhere, or lists as lazy exports."""
    imported = set()
    for path in filter(Path.exists, (MODULES[name], MODULES[name].with_suffix(".pyi"))):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = ".".join(filter(None, [name if node.level else "", node.module]))
                for alias in node.names:
                    submodule = f"{base}.{alias.name}"
                    imported.add(submodule if submodule in MODULES else base)
    return imported & MODULES.keys() - {name}


def list_loaded_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(process.stdout.decode().split())


def test_imports_have_no_cycle():
    graph = {name: find_imported_modules(name) for name in MODULES}
    assert "gridplug.simulation.core" in graph["gridplug"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError with the modules


def test_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    packages = {name for name, path in MODULES.items() if path.name == "__init__.py"}
    assert set(listed) == packages | {"gridplug_scenarios"}


def test_command_import_loads_no_heavy_library():
    heavy = {"pandas", "scipy", "numba", "h5py", "pydantic", "torch", "pandapower", "andes"}
    assert (
        not list_loaded_modules("import gridplug.cli; from gridplug import Trip, hookimpl") & heavy
    )


def test_dispatch_run_loads_only_needed_libraries(tmp_path):
    path = write_scenario(tmp_path, "[plugins.dispatch]")
    loaded = list_loaded_modules(f"import gridplug; gridplug.run({str(path)!r})")
    assert "gridplug_dispatch" in loaded
    assert not loaded & {"torch", "andes", "pyomo", "pgmpy", "pandapower"}
