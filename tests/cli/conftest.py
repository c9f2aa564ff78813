import sys

import pytest

from gridplug.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def invoke_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["gridplug", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke_main
