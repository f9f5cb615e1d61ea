"""A move is a function that adds a few nodes to a Net, or raises `Unfit`."""

from ..sizes import Unfit

MOVES = {}


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


def play(net, count):
    for _ in range(count * 10):
        if count == 0:
            break
        nodes, pool = len(net.nodes), list(net.pool)
        try:
            net.choices(list(net.taste), list(net.taste.values()))[0](net)
            count -= 1
        except Unfit:
            net.nodes[nodes:], net.pool = [], pool
