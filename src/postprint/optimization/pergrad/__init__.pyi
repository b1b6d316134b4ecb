from . import hf as hf
from . import jax as jax
from . import torch as torch
from .algorithm.statistics import Leaf as Leaf
from .algorithm.statistics import Stat as Stat
