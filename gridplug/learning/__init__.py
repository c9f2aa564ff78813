"""The training kit for surrogate models, and their model files.

Only training needs torch. A model file contains plain arrays, so inference uses NumPy.
"""

from gridplug.learning.calibration import compute_conformal_quantile
from gridplug.learning.dataset import DataSet
from gridplug.learning.kit import Kit, Sample
from gridplug.learning.model_file import Model
from gridplug.learning.networks import compute_standardization, dense, load_weights, mlp, weights_of
from gridplug.learning.onnx_graph import export_onnx
from gridplug.learning.predictor import Predictor, load_predictor

__all__ = [
    "DataSet",
    "Kit",
    "Model",
    "Predictor",
    "Sample",
    "compute_conformal_quantile",
    "compute_standardization",
    "dense",
    "export_onnx",
    "load_predictor",
    "load_weights",
    "mlp",
    "weights_of",
]
