"""TensorFlow's graphs and checkpoints, written without TensorFlow."""

import struct

import numpy as np

TYPES = {"float32": (1, "FLOAT"), "int32": (3, "INT32"), "bytes": (7, "STRING"), "bool": (10, "BOOL")}


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def binary(message):
    """A message is a list of (number, name, value). A value is a message, a text, a number or a NumPy type."""
    out = b""
    for number, _, value in message:
        value = TYPES[value.name][0] if isinstance(value, np.dtype) else value
        if isinstance(value, int):
            out += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            out += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            data = binary(value) if isinstance(value, list) else value.encode() if isinstance(value, str) else value
            out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def text(message):
    def spelt(value):
        if isinstance(value, list):
            return f" {{\n{text(value)}}}"
        if isinstance(value, bytes):
            value = "".join(f"\\{byte:03o}" for byte in value)
        if isinstance(value, np.dtype):
            return f": DT_{TYPES[value.name][1]}"
        return f': "{value}"' if isinstance(value, str) else f": {str(value).lower()}"

    return "".join(f"{name}{spelt(value)}\n" for _, name, value in message)


def shape_of(sizes):
    if sizes is None:
        return [(3, "unknown_rank", True)]
    return [(2, "dim", [(1, "size", -1 if size is None else size)]) for size in sizes]


def pairs(number, name, mapping):
    return [(number, name, [(1, "key", key), (2, "value", value)]) for key, value in mapping.items()]


def attribute(key, value):
    if key == "shape":
        return [(7, "shape", shape_of(value))]
    if key == "f" or key.endswith("_branch"):
        return [(10, "func", [(1, "name", value)])]
    if isinstance(value, np.ndarray):
        strings = value.dtype.kind == "S"
        kind = np.dtype("S") if strings else value.dtype
        data = [(8, "string_val", bytes(x)) for x in value] if strings else [(4, "tensor_content", value.tobytes())]
        return [(8, "tensor", [(1, "dtype", kind), (2, "tensor_shape", shape_of(value.shape)), *data])]
    if isinstance(value, list):
        return [(1, "list", [(3, "i", each) for each in value])]
    if isinstance(value, np.dtype):
        return [(6, "type", value)]
    return [(*{str: (2, "s"), int: (3, "i"), float: (4, "f"), bool: (5, "b")}[type(value)], value)]


class Graph:
    """`g.Relu(x)` adds a node and returns its name. An operand that is no name becomes a constant."""

    def __init__(self):
        self.nodes, self.functions = [], []

    def __getattr__(self, op):
        def add(*operands, name=None, **attributes):
            inputs = [(3, "input", x if isinstance(x, str) else self.constant(x)) for x in operands]
            name = name or f"{op}_{len(self.nodes)}"
            values = {key: attribute(key, value) for key, value in attributes.items()}
            self.nodes.append([(1, "name", name), (2, "op", op), *inputs, *pairs(5, "attr", values)])
            return name

        return add

    def constant(self, value):
        array = np.asarray(value)
        return self.Const(value=array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype)))

    def input(self, name, shape, dtype=np.float32):
        return self.Placeholder(name=name, shape=shape, dtype=np.dtype(dtype))

    def variable(self, name, shape, op="VariableV2"):
        return getattr(self, op)(name=name, shape=shape, dtype=np.dtype(np.float32))

    def function(self, name, arguments, body):
        """`body` takes a graph and the arguments, and returns the one result."""
        inner = Graph()
        result = body(inner, *arguments)
        header = [(1, "name", name), *[(2, "input_arg", [(1, "name", x)]) for x in arguments]]
        header.append((3, "output_arg", [(1, "name", "result")]))
        nodes = [(3, "node_def", node) for node in inner.nodes]
        self.functions.append([(1, "signature", header), *nodes, *pairs(4, "ret", {"result": f"{result}:output:0"})])
        return name

    def message(self):
        library = [(1, "function", function) for function in self.functions]
        return [*[(1, "node", node) for node in self.nodes], (2, "library", library)]

    def meta(self, inputs=None, outputs=None):
        def ports(number, name, tensors):
            return pairs(number, name, {key: [(1, "name", f"{node}:0")] for key, node in tensors.items()})

        signatures = {"serving_default": ports(1, "inputs", inputs) + ports(2, "outputs", outputs)} if inputs else {}
        graph = [(1, "meta_info_def", [(4, "tags", "serve")]), (2, "graph_def", self.message())]
        return graph + pairs(5, "signature_def", signatures)

    def saved_model(self, inputs, outputs):
        return [(1, "saved_model_schema_version", 1), (2, "meta_graphs", self.meta(inputs, outputs))]


def checksum(data):
    """CRC-32C, masked."""
    rest = 0xFFFFFFFF
    for byte in data:
        rest ^= byte
        for _ in range(8):
            rest = rest >> 1 ^ (rest & 1) * 0x82F63B78
    rest ^= 0xFFFFFFFF
    return struct.pack("<I", ((rest >> 15 | rest << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def table(entries):
    def block(items):
        data = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in items)
        data += struct.pack("<II", 0, 1) + b"\0"
        return data + checksum(data)

    data = block(sorted(entries.items()))
    index = block([(b"\xff", varint(0) + varint(len(data) - 5))])
    footer = (b"\0\0" + varint(len(data)) + varint(len(index) - 5)).ljust(40, b"\0")
    return data + index + footer + struct.pack("<Q", 0xDB4775248B80FB57)


def save_checkpoint(prefix, arrays):
    """With a shard for each array."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    entries = {b"": binary([(1, "num_shards", len(arrays))])}
    for shard, (key, array) in enumerate(arrays.items()):
        data = array.tobytes()
        prefix.with_name(f"{prefix.name}.data-{shard:05}-of-{len(arrays):05}").write_bytes(data)
        fields = [(1, "dtype", array.dtype), (2, "shape", shape_of(array.shape)), (3, "shard_id", shard)]
        entries[key.encode()] = binary([*fields, (5, "size", len(data))]) + b"\x35" + checksum(data)
    prefix.with_name(f"{prefix.name}.index").write_bytes(table(entries))
