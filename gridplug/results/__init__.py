"""What a run leaves: one HDF5 file, and the ways to read it."""

from gridplug.results.storage.reader import Results, open_results

__all__ = ["Results", "open_results"]
