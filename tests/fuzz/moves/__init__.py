from . import elementwise, layers, lookalikes, movement
from .table import MOVES, play

__all__ = ["MOVES", "elementwise", "layers", "lookalikes", "movement", "play"]
