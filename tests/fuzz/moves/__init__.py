from . import control, dynamic, elementwise, layers, lookalikes, movement
from .table import MOVES, play

__all__ = ["MOVES", "control", "dynamic", "elementwise", "layers", "lookalikes", "movement", "play"]
