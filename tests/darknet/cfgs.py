"""Darknet networks as lists of sections. The YOLOs have their published layers; `narrow` divides their channels."""


def section(kind, **options):
    return kind, options


def conv(filters, size=1, stride=1, activation="leaky", **more):
    options = {"batch_normalize": 1, "filters": filters, "size": size, "stride": stride, "pad": 1}
    return section("convolutional", **{**options, "activation": activation, **more})


def plain(filters, activation="linear", **more):
    return conv(filters, activation=activation, batch_normalize=0, **more)


def route(*layers, **more):
    return section("route", layers=layers, **more)


def shortcut(*layers, **more):
    return section("shortcut", **{"from": layers, "activation": "linear", **more})


def maxpool(size, stride, **more):
    return section("maxpool", size=size, stride=stride, **more)


def net(width, height, channels=3, **more):
    return section("net", width=width, height=height, channels=channels, **more)


def text_of(sections):
    def line(key, value):
        return f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}\n"

    return "\n".join(f"[{kind}]\n" + "".join(map(line, options, options.values())) for kind, options in sections)


UPSAMPLE = section("upsample", stride=2)
ANCHORS = (9, 14, 17, 31, 34, 22, 29, 60, 63, 44, 58, 120, 115, 91, 157, 199, 370, 325)


def head(first, classes, **more):
    """`thresh` keeps OpenCV from zeroing low scores."""
    mask = (first, first + 1, first + 2)
    logits = plain(3 * (5 + classes), "logistic" if more.get("new_coords") else "linear")
    return [logits, section("yolo", mask=mask, anchors=ANCHORS, classes=classes, num=9, thresh=0, **more)]


def alternating(filters, count):
    return [conv(filters * 2, 3) if i % 2 else conv(filters) for i in range(count)]


def residual(inner, outer, activation):
    return [conv(inner, activation=activation), conv(outer, 3, activation=activation), shortcut(-3)]


PYRAMID = [maxpool(5, 1), route(-2), maxpool(9, 1), route(-4), maxpool(13, 1), route(-1, -3, -5, -6)]


def yolov2(classes, narrow):
    c = 32 // narrow
    layers = [conv(c, 3), maxpool(2, 2), conv(2 * c, 3)]
    for filters, count in [(2 * c, 3), (4 * c, 3), (8 * c, 5), (16 * c, 5)]:
        layers += [maxpool(2, 2), *alternating(filters, count + 1)[1:]]
    layers += [conv(32 * c, 3), conv(32 * c, 3), route(-9), conv(2 * c), section("reorg", stride=2), route(-1, -4)]
    anchors = (0.6, 0.7, 1.9, 2.1, 3.3, 5.5, 7.9, 3.5, 9.8, 9.2)
    region = section("region", anchors=anchors, classes=classes, coords=4, num=5, softmax=1, thresh=0)
    return [*layers, conv(32 * c, 3), plain(5 * (5 + classes)), region]


def yolov3(classes, narrow, pyramid=False):
    c = 32 // narrow
    layers = [conv(c, 3)]
    for filters, blocks in [(c, 1), (2 * c, 2), (4 * c, 8), (8 * c, 8), (16 * c, 4)]:
        layers += [conv(2 * filters, 3, 2), *residual(filters, 2 * filters, "leaky") * blocks]
    if pyramid:
        layers += [*alternating(16 * c, 3), *PYRAMID]
    layers += [*alternating(16 * c, 4 if pyramid else 6), *head(6, classes)]
    for filters, skip, first in [(8 * c, 61, 3), (4 * c, 36, 0)]:
        layers += [route(-4), conv(filters), UPSAMPLE, route(-1, skip), *alternating(filters, 6), *head(first, classes)]
    return layers


def yolov3_spp(classes, narrow):
    return yolov3(classes, narrow, pyramid=True)


def tiny_heads(c, classes, skip, **more):
    coarse = [conv(8 * c), conv(16 * c, 3), *head(3, classes, **more)]
    return [*coarse, route(-4), conv(4 * c), UPSAMPLE, route(-1, skip), conv(8 * c, 3), *head(0, classes, **more)]


def yolov3_tiny(classes, narrow):
    c = 32 // narrow
    layers = [each for i in range(6) for each in (conv(c // 2 << i, 3), maxpool(2, 2 if i < 5 else 1))]
    return [*layers, conv(32 * c, 3), *tiny_heads(c, classes, 8)]


def yolov4_tiny(classes, narrow):
    c = 32 // narrow
    layers = [conv(c, 3, 2), conv(2 * c, 3, 2)]
    for half in (c, 2 * c, 4 * c):
        layers += [conv(2 * half, 3), route(-1, groups=2, group_id=1), conv(half, 3), conv(half, 3), route(-1, -2)]
        layers += [conv(2 * half), route(-6, -1), maxpool(2, 2)]
    return [*layers, conv(16 * c, 3), *tiny_heads(c, classes, 23, scale_x_y=1.05)]


def yolov4(classes, narrow, new_coords=False):
    c = 32 // narrow
    layers = [conv(c, 3, activation="mish")]
    for filters, blocks in [(c, 1), (2 * c, 2), (4 * c, 8), (8 * c, 8), (16 * c, 4)]:
        branch = conv(max(filters, 2 * c), activation="mish")
        layers += [conv(2 * filters, 3, 2, "mish"), branch, route(-2), branch]
        layers += residual(filters, max(filters, 2 * c), "mish") * blocks
        layers += [branch, route(-1, -4 - 3 * blocks), conv(2 * filters, activation="mish")]
    layers += [*alternating(16 * c, 3), *PYRAMID, *alternating(16 * c, 3)]
    for filters, skip in [(8 * c, 85), (4 * c, 54)]:
        layers += [conv(filters), UPSAMPLE, route(skip), conv(filters), route(-1, -3), *alternating(filters, 5)]

    def decoded(first, spread):
        return head(first, classes, scale_x_y=2 if new_coords else spread, new_coords=int(new_coords))

    layers += [conv(8 * c, 3), *decoded(0, 1.2)]
    for filters, skip, first, spread in [(8 * c, -16, 3, 1.1), (16 * c, -37, 6, 1.05)]:
        layers += [route(-4), conv(filters, 3, 2), route(-1, skip), *alternating(filters, 6), *decoded(first, spread)]
    return layers


def yolov4_new_coords(classes, narrow):
    """With the heads of the CSP forms and of YOLOv7."""
    return yolov4(classes, narrow, new_coords=True)


YOLOS = [yolov2, yolov3, yolov3_spp, yolov3_tiny, yolov4, yolov4_new_coords, yolov4_tiny]
