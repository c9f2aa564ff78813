from .mapping import Results as Results
from .mapping import open_results as open_results
