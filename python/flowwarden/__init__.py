"""Flow features, classifiers, resamplers and intrusion detection for IoT networks.

A model that is saved here runs in the `flowwarden` program, and the other way round. See docs/python.md.
"""

from ._arguments import InputWarning
from ._audit import Audit, inspect
from ._classifier import Classifier, list_recipes, load_model
from ._detection import detect
from ._explanation import Explanation, explain
from ._native import __version__
from ._reading import read_flows, read_table
from ._resampling import ADASYN, SMOTE, SMOTEENN, BorderlineSMOTE, EditedNearestNeighbours, RandomOverSampler

__all__ = [
    "ADASYN",
    "SMOTE",
    "SMOTEENN",
    "Audit",
    "BorderlineSMOTE",
    "Classifier",
    "EditedNearestNeighbours",
    "Explanation",
    "InputWarning",
    "RandomOverSampler",
    "__version__",
    "detect",
    "explain",
    "inspect",
    "list_recipes",
    "load_model",
    "read_flows",
    "read_table",
]
