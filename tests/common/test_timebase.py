import pytest

from gridplug.common.timebase import parse_duration_ns


@pytest.mark.parametrize(("text", "expected_s"), [(".5s", 0.5), ("2 mins", 120), ("1H", 3600)])
def test_parse_duration_ns_accepts_number_and_unit(text, expected_s):
    assert parse_duration_ns(text) == expected_s * 10**9


@pytest.mark.parametrize("text", ["5", "1,5s", "1 2s", "-5s", "nan"])
def test_parse_duration_ns_rejects_malformed_text(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration_ns(text)
