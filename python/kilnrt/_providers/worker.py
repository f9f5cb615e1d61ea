"""The providers for the native command, which starts this and talks to it over descriptor 3.

A message is a count of fields, then each field's length and bytes. An answer starts with a field that is empty or an
error. All numbers have 64 bits. A type is a kiln_dtype followed by sizes, of which open ones count down from -1.

    infer  provider, model, outputs, a type for each input  ->  for each output nothing, or its kiln_dtype and then
                                                                each size followed by whether it is from data
    load   provider, model, outputs                         ->  a handle
    run    handle, a type and the bytes of each input       ->  a type and the bytes of each output
"""

from __future__ import annotations

import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dtypes import NAMES, code_of, dtype_named
from .._shape_rules import FromData, Spec
from . import PIECES
from .pieces import Piece
from .shapes import output_specs


def numbers_in(field: bytes) -> list[int]:
    return np.frombuffer(field, np.int64).tolist()


def field_of(*numbers: int) -> bytes:
    return np.array(numbers, np.int64).tobytes()


def piece_of(provider: bytes, model: bytes, outputs: bytes) -> Piece:
    return PIECES[provider.decode()](model, outputs.decode(errors="surrogateescape").split("\0")[:-1])


def infer(piece: Piece, types: Sequence[bytes]) -> list[bytes]:
    def spec_in(field: bytes) -> Spec:
        code, *sizes = numbers_in(field)
        shape: Any = [size if size >= 0 else str(size) for size in sizes]
        return Spec(shape, dtype_named(NAMES[code]))

    def spelled(spec: Spec) -> bytes:
        pairs: Any = [(size.usual, 1) if isinstance(size, FromData) else (size, 0) for size in spec.shape]
        return field_of(code_of(np.dtype(spec.dtype)), *(int(number) for pair in pairs for number in pair))

    return [spelled(spec) if spec else b"" for spec in output_specs(piece, list(map(spec_in, types)))]


def run(piece: Piece, fields: Sequence[bytes]) -> list[bytes]:
    types = map(numbers_in, fields[::2])
    inputs = [
        np.frombuffer(data, dtype_named(NAMES[code])).reshape(shape)
        for (code, *shape), data in zip(types, fields[1::2], strict=True)
    ]
    return [
        field for each in piece.run(inputs) for field in (field_of(code_of(each.dtype), *each.shape), each.tobytes())
    ]


def answer(verb: bytes, fields: Sequence[bytes], loaded: list[Piece]) -> list[bytes]:
    if verb == b"run":
        return run(loaded[int(fields[0])], fields[1:])
    piece = piece_of(*fields[:3])
    if verb == b"infer":
        return infer(piece, fields[3:])
    loaded.append(piece)
    return [b"%d" % (len(loaded) - 1)]


def serve() -> None:
    loaded: list[Piece] = []
    stream = socket.socket(fileno=3).makefile("rwb")
    while count := stream.read(8):
        verb, *fields = (stream.read(numbers_in(stream.read(8))[0]) for _ in range(numbers_in(count)[0]))
        try:
            reply = [b"", *answer(verb, fields, loaded)]
        except Exception as error:
            reply = [f"{type(error).__name__}: {error}".encode(errors="replace")]
        stream.writelines([field_of(len(reply)), *(part for field in reply for part in (field_of(len(field)), field))])
        stream.flush()


if __name__ == "__main__":
    serve()
