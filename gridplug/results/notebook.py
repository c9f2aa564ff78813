"""The HTML representation of `Results` in a notebook."""

from gridplug.results.analysis.key_figures import KeyFigures
from gridplug.results.analysis.query import ResultsQuery
from gridplug.results.analysis.scores import compute_scores
from gridplug.results.html_components import HtmlTable, build_header_context, load_template
from gridplug.results.storage.reader import ResultsReader


def render_notebook_html(results: ResultsReader) -> str:
    """Return the key figures, alerts, scores and result list as HTML that has no scripts."""
    query = ResultsQuery(results)
    scores = HtmlTable(query, "Scores", compute_scores(results).reset_index(), align_decimals=False)
    template = load_template("gridplug.results", "notebook.html")
    return template.render(build_header_context(KeyFigures(query)), scores=scores)
