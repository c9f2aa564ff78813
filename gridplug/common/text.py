"""Text for messages: name suggestions, counts and id lists."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the valid name most similar to `name`, or ""."""
    by_casefold = {valid.casefold(): valid for valid in valid_names}
    matches = get_close_matches(name.casefold(), by_casefold, n=1, cutoff=0.5)
    return f" Did you mean '{by_casefold[matches[0]]}'?" if matches else ""


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return "1 step" or "2,400 steps". `plural` defaults to `noun` with an "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_id_list(ids: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` of `ids`, as in "gen:1, gen:2 and 7 more"."""
    labels = [str(element_id) for element_id in ids]
    text = ", ".join(labels[:max_count])
    return f"{text} and {len(labels) - max_count:,} more" if len(labels) > max_count else text
