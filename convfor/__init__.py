from math import inf
from . import datasets, metrics
from .functions import *
from .losses import *
from .estimator import *
from .tables import FillGaps, from_long
