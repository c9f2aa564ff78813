"""Statistics, scores and alerts derived from a `ResultsReader`."""
