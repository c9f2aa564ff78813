import pytest

from gridplug.report import render_report_html
from tests.report.helpers import run_all_plugins


@pytest.fixture(scope="session")
def day():
    return run_all_plugins()


@pytest.fixture(scope="session")
def day_html(day):
    return render_report_html(day)
