"""Runs a cfg's sections in NumPy, in double, and draws their weights on the way."""

import struct
from pathlib import Path

import numpy as np
from cfgs import text_of
from numpy.lib.stride_tricks import sliding_window_view

HEADER = struct.pack("<3iq", 0, 2, 0, 64000)


def logistic(x):
    return 1 / (1 + np.exp(-x))


def shares(x, axis=1, epsilon=1e-4):
    return x / (x.sum(axis, keepdims=True) + epsilon)


ACTIVATIONS = {
    "elu": lambda x: np.where(x >= 0, x, np.expm1(x)),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "hardtan": lambda x: x.clip(-1, 1),
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "linear": lambda x: x,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "logistic": logistic,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "normalize_channels": lambda x: shares(x.clip(0)),
    "normalize_channels_softmax": lambda x: shares(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: shares(np.exp(x - x.max(1, keepdims=True))),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], 0.125 * x + 0.5),
    "ramp": lambda x: x * (x > 0) + 0.1 * x,
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "relu": lambda x: x.clip(0),
    "relu6": lambda x: x.clip(0, 6),
    "revleaky": lambda x: np.maximum(x, 0.1 * x),
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * np.expm1(x)),
    "stair": lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
    "swish": lambda x: x * logistic(x),
    "tanh": np.tanh,
}


def windows(x, size, stride, before, after, filler=0.0, dilation=1):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=filler)
    span = (size - 1) * dilation + 1
    return sliding_window_view(padded, (span, span), (2, 3))[:, :, :: stride[0], :: stride[1], ::dilation, ::dilation]


def strides(options):
    return [options.get(key, options.get("stride", 1)) for key in ("stride_y", "stride_x")]


def blurred(x, options):
    if not options.get("antialiasing"):
        return x
    taps = np.array([1, 1]) / 2 if options["antialiasing"] == 2 else np.array([1, 2, 1]) / 4
    return windows(x, len(taps), strides(options), len(taps) - 2, len(taps) - 2) @ taps @ taps


class Oracle:
    """`results` has each layer's, and `output` the network's. Batch norms get variances near `variance`."""

    def __init__(self, sections, batch=2, variance=1.0, seed=0):
        self.sections, self.variance, self.random = sections, variance, np.random.default_rng(seed)
        size = sections[0][1]
        self.input = self.random.random((batch, size["channels"], size["height"], size["width"]), np.float32)
        self.weights, self.variances, self.results, self.heads, self.filters = [], [], [], [], {}
        x = self.input.astype(float)
        for kind, options in sections[1:]:
            x = getattr(self, kind)(x, options)
            self.results.append(x)
        self.output = np.concatenate(self.heads, 1) if self.heads else x

    def save(self, name="model", header=HEADER):
        """Writes the cfg, the weights and the input, and returns the cfg's path."""
        Path(f"{name}.weights").write_bytes(header + b"".join(each.astype("<f4").tobytes() for each in self.weights))
        np.save(f"{name}.npy", self.input)
        Path(f"{name}.cfg").write_text(text_of(self.sections))
        return Path(f"{name}.cfg")

    def keep(self, values):
        self.weights.append(np.float32(values))
        return self.weights[-1].astype(float)

    def draw(self, count, least=-0.3, greatest=0.3):
        return self.keep(self.random.uniform(least, greatest, count))

    def statistics(self, count):
        scale, mean = self.draw(count, 0.7, 1.1), self.draw(count)
        variances = self.draw(count, 0.9 * self.variance, 1.1 * self.variance)
        self.variances.append(self.weights[-1])
        return scale, mean, variances

    @staticmethod
    def shifted(x, bias, statistics):
        x = np.moveaxis(x, 1, -1)
        if statistics:
            scale, mean, variance = statistics
            x = (x - mean) / np.sqrt(variance + 1e-5) * scale
        return np.moveaxis(x + bias, -1, 1)

    def activation(self, x, options, otherwise="linear"):
        return ACTIVATIONS[options.get("activation", otherwise)](x)

    def convolutional(self, x, options):
        count, size, groups = options["filters"], options.get("size", 1), options.get("groups", 1)
        dilation = options.get("dilation", 1)
        padding = dilation * (size // 2 if options.get("pad") else options.get("padding", 0))
        stride = (1, 1) if options.get("antialiasing") else strides(options)
        if "share_index" in options:
            bias, statistics, weights = self.filters[options["share_index"] % len(self.results)]
        else:
            bias = self.draw(count)
            statistics = self.statistics(count) if options.get("batch_normalize") else None
            shape = (count, x.shape[1] // groups, size, size)
            # This scale keeps values near 1 at any depth.
            weights = np.float32(self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) * np.mean(x * x)))
            self.keep(weights.reshape(count, -1).T if options.get("flipped") else weights)
        self.filters[len(self.results)] = bias, statistics, weights
        patches = np.split(windows(x, size, stride, padding, padding, dilation=dilation), groups, 1)
        parts = [
            np.tensordot(p, w, ([1, 4, 5], [1, 2, 3])) for p, w in zip(patches, np.split(weights, groups), strict=True)
        ]
        x = self.shifted(np.moveaxis(np.concatenate(parts, -1), -1, 1), bias, statistics)
        return blurred(self.activation(x, options, "logistic"), options)

    def connected(self, x, options):
        x, count = x.reshape(len(x), -1), options["output"]
        bias, weights = self.draw(count), self.draw((count, x.shape[1]))
        statistics = self.statistics(count) if options.get("batch_normalize") else None
        return self.activation(self.shifted(x @ weights.T, bias, statistics), options, "logistic")

    def batchnorm(self, x, options):
        return self.shifted(x, self.draw(x.shape[1]), self.statistics(x.shape[1]))

    @staticmethod
    def pool_windows(x, options):
        size = options.get("size", options.get("stride", 1))
        padding = options.get("padding", size - 1)
        stride = (1, 1) if options.get("antialiasing") else strides(options)
        return windows(x, size, stride, padding // 2, padding - padding // 2, np.nan)

    def maxpool(self, x, options):
        if options.get("maxpool_depth"):
            return np.stack([x[:, i :: options["out_channels"]].max(1) for i in range(options["out_channels"])], 1)
        return blurred(np.nanmax(self.pool_windows(x, options), (4, 5)), options)

    def local_avgpool(self, x, options):
        return np.nanmean(self.pool_windows(x, options), (4, 5))

    def avgpool(self, x, options):
        return x.mean((2, 3), keepdims=True)

    def upsample(self, x, options):
        n = options.get("stride", 2)
        x = x.repeat(n, 2).repeat(n, 3) if n > 0 else windows(x, -n, (-n, -n), 0, 0).sum((4, 5))
        return x * options.get("scale", 1)

    def reorg(self, x, options, over_output=False):
        n, (batch, c, h, w) = options["stride"], x.shape
        shape = (c // n**2, h * n, w * n) if options.get("reverse") else (c * n**2, h // n, w // n)
        c, h, w = shape if over_output else (c, h, w)
        k, j, i = np.indices((c, h, w))
        offset, channel = np.divmod(k, c // n**2)
        place = np.ravel_multi_index((channel, j * n + offset // n, i * n + offset % n), (c // n**2, h * n, w * n))
        order = np.argsort(place.ravel()) if options.get("reverse") else place.ravel()
        return x.reshape(batch, -1)[:, order].reshape(batch, *shape)

    def reorg3d(self, x, options):
        return self.reorg(x, options, over_output=True)

    def route(self, x, options):
        parts = [np.split(self.results[i], options.get("groups", 1), 1) for i in options["layers"]]
        return np.concatenate([part[options.get("group_id", 0)] for part in parts], 1)

    def shortcut(self, x, options):
        terms, total = [x] + [self.results[i] for i in options["from"]], np.zeros(x.shape)
        if len(terms) == 2 and "weights_type" not in options:
            total += x
            step, spacing = max(terms[1].shape[3] // x.shape[3], 1), max(x.shape[3] // terms[1].shape[3], 1)
            for c, j, i in np.ndindex(*np.minimum(x.shape[1:], terms[1].shape[1:])):
                total[:, c, j * spacing, i * spacing] += terms[1][:, c, j * step, i * step]
            return self.activation(total, options)
        weights = np.ones((len(terms), 1))
        if "weights_type" in options:
            weights = self.draw((len(terms), x.shape[1] if options["weights_type"] == "per_channel" else 1), -0.5, 2)
        if "weights_normalization" in options:
            relu = options["weights_normalization"] == "relu"
            weights = shares(weights.clip(0) if relu else np.exp(weights - weights.max(0)), 0)
        for term, weight in zip(terms, weights, strict=True):
            fitted, count = np.zeros((len(x), x[0].size)), min(x[0].size, term[0].size)
            fitted[:, :count] = term.reshape(len(x), -1)[:, :count]
            total += fitted.reshape(x.shape) * weight[:, None, None]
        return self.activation(total, options)

    def sam(self, x, options):
        return self.activation(self.results[options["from"]] * x, options)

    scale_channels = sam

    def softmax(self, x, options):
        groups = np.exp(x.reshape(len(x), options.get("groups", 1), -1) / options.get("temperature", 1))
        return shares(groups, 2, 0).reshape(len(x), -1)

    def crop(self, x, options):
        top, left = (x.shape[2] - options["crop_height"]) // 2, (x.shape[3] - options["crop_width"]) // 2
        x = x[:, :, top : top + options["crop_height"], left : left + options["crop_width"]]
        return x if options.get("noadjust") else 2 * x - 1

    def dropout(self, x, options):
        return x

    cost = empty = dropout

    def decode(self, x, options, anchors, classes_of):
        """`anchors` are fractions of the input."""
        batch, _, height, width = x.shape
        t = x.reshape(batch, len(anchors), -1, height, width).transpose(0, 3, 4, 1, 2)
        squash = (lambda p: p) if options.get("new_coords") else logistic
        spread = options.get("scale_x_y", 1)
        cell = np.stack(np.meshgrid(range(width), range(height)), -1)[:, :, None]
        centre = (cell + squash(t[..., :2]) * spread - (spread - 1) / 2) / (width, height)
        size = anchors * ((2 * t[..., 2:4]) ** 2 if options.get("new_coords") else np.exp(t[..., 2:4]))
        objectness = squash(t[..., 4:5])
        rows = np.concatenate([centre, size, objectness, (classes_of or squash)(t[..., 5:]) * objectness], -1)
        self.heads.append(rows.reshape(batch, -1, rows.shape[-1]))
        return self.heads[-1]

    def yolo(self, x, options):
        anchors = np.reshape(options["anchors"], (-1, 2))[list(options.get("mask", range(options.get("num", 1))))]
        return self.decode(x, options, anchors / self.input.shape[:1:-1], None)

    def region(self, x, options):
        anchors = np.reshape(options["anchors"], (-1, 2)) / x.shape[:1:-1]
        return self.decode(x, options, anchors, lambda t: shares(np.exp(t), -1, 0) if options.get("softmax") else t)


def select(detections, score_threshold, nms_threshold, max_detections):
    """One image's (score, class, row), best first."""
    least, greatest = detections[:, :2] - detections[:, 2:4] / 2, detections[:, :2] + detections[:, 2:4] / 2
    area, found = detections[:, 2:4].prod(1), []
    for label, scores in enumerate(detections[:, 5:].T):
        kept = []
        for row in sorted(np.flatnonzero(scores > score_threshold), key=lambda row: -scores[row]):
            shared = (np.minimum(greatest[kept], greatest[row]) - np.maximum(least[kept], least[row])).clip(0).prod(1)
            if not (shared / (area[kept] + area[row] - shared) > nms_threshold).any():
                kept.append(row)
        found += [(scores[row], label, row) for row in kept]
    return sorted(found, key=lambda each: -each[0])[:max_detections]
