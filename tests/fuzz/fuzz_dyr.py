"""Fuzzes the DYR reader: `python tests/fuzz/fuzz_dyr.py -max_total_time=60`. Requires atheris.

Any input must be accepted or raise `InputError`.
"""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(
    include=[
        "gridplug.io.cases.psse_dyr",
        "gridplug_andes.dyr_mapping",
        "gridplug_andes.model_catalog",
    ]
):
    from gridplug import InputError
    from gridplug_andes.dyr_mapping import DyrFile
    from gridplug_andes.model_catalog import DYR_COMPONENTS
    from gridplug_andes.models import MODEL_CLASSES

VALUES = ("0", "1", "0.5", "2", "-1", "1e99", "1D-99", "9" * 400, "nan", "'1 '", "", "/")


def build_records(provider):
    """Return records of supported models with the right field count, and then arbitrary bytes."""
    lines = []
    for _ in range(provider.ConsumeIntInRange(0, 4)):
        name = provider.PickValueInList(list(DYR_COMPONENTS))
        choices = list(VALUES[: provider.ConsumeIntInRange(2, len(VALUES))])
        values = [provider.PickValueInList(choices) for _ in MODEL_CLASSES[name].FIELDS.split()]
        lines.append(f"{provider.ConsumeIntInRange(1, 3)} '{name}' 1 {' '.join(values)} /\n")
    return "".join(lines).encode() + provider.ConsumeBytes(provider.remaining_bytes())


def main():
    with TemporaryDirectory() as directory:
        path = Path(directory, "case.dyr")

        def read_input(data):
            path.write_bytes(build_records(atheris.FuzzedDataProvider(data)))
            with suppress(InputError):
                DyrFile(path, ("gen:1-1", "gen:2-1"))

        atheris.Setup(sys.argv, read_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
