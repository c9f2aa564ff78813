"""Fuzzes a case file parser with atheris. Every input must parse or raise `InputError`.

    python -m tests.fuzz.fuzz_case_files matpower -max_total_time=60 -timeout=5 -rss_limit_mb=1500

The targets are `matpower`, `con` and `raw`. Further arguments go to libFuzzer.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gridplug.io"]):
    from gridplug.io.cases.matpower import convert_fields
    from gridplug.io.cases.matpower_syntax import parse_case_file
    from gridplug.io.cases.psse_parser import parse_raw
    from gridplug.io.psse_contingencies import parse_contingencies
    from gridplug.io.psse_statements import split_statements

from gridplug import InputError, read_grid
from tests.io.cases.test_matpower_expressions import CONVERSION_CODE, FEEDER_TABLES
from tests.io.test_psse_lists import CONTINGENCY_TEXT, SUBSYSTEM_TEXT, write_two_area_raw


def main():
    target, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        raw_path = write_two_area_raw(directory)
        grid, path = read_grid(raw_path), directory / "study.con"
        (directory / "study.sub").write_text(SUBSYSTEM_TEXT)

        def parse_matpower(text):
            convert_fields(parse_case_file(FEEDER_TABLES + text, path), path)

        def parse_con(text):
            parse_contingencies(split_statements(text, path), grid, path)

        parse_text, seed_text = {
            "matpower": (parse_matpower, CONVERSION_CODE),
            "con": (parse_con, CONTINGENCY_TEXT),
            "raw": (parse_raw, raw_path.read_text()),
        }[target]

        def parse_input(data):
            with contextlib.suppress(InputError):
                parse_text(data.decode(errors="replace"))

        (corpus := directory / "corpus").mkdir()
        for index, text in enumerate([seed_text, *seed_text.splitlines()]):
            (corpus / str(index)).write_text(text)
        atheris.Setup([sys.argv[0], *arguments, str(corpus)], parse_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
