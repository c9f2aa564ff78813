"""`Results` and `open_results`: the public interface to the results of a run."""

from pathlib import Path
from typing import TYPE_CHECKING

from gridplug.results.storage.reader import ResultsReader

if TYPE_CHECKING:
    import pandas as pd


class Results(ResultsReader):
    """A read-only mapping from result keys, such as "dispatch/p_mw", to pandas objects.

    An array result is a DataFrame of time by element id, a number or text result is a Series, and
    a table result is a DataFrame with one row for each record. Values are read on access.
    """

    # The imports below are deferred so that a run does not load pandas or Jinja.

    @property
    def scores(self) -> "pd.DataFrame":
        """The mean, 99th percentile and worst value of each plugin's quality and time measures."""
        from gridplug.results.analysis.scores import compute_scores

        return compute_scores(self)

    def _repr_html_(self) -> str:
        from gridplug.results.notebook import render_notebook_html

        return render_notebook_html(self)

    def __repr__(self) -> str:
        return f"<Results of {self.title or 'a run'}, {self.status}: {', '.join(self)}>"


def open_results(path: str | Path) -> Results:
    """Open the results file at `path`, whether or not its run finished.

    Reading executes no code from the file. Raises `InputError` if it is corrupt or of another type.
    """
    return Results.from_path(Path(path))
