from . import jax as jax
from . import torch as torch
from .plans import Leaf as Leaf
from .statistics import Stat as Stat
