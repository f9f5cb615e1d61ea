"""Every layer and option against NumPy. One network holds many, and each of its layers is an output."""

import struct

import numpy as np
import pytest
from cfgs import ANCHORS, conv, maxpool, net, plain, route, section, shortcut
from numpy.testing import assert_allclose
from oracle import ACTIVATIONS, Oracle


def side_by_side(*layers):
    """Each takes the result of layer 0."""
    return [each for layer in layers for each in (route(0), layer)]


def gate(kind, source, **more):
    return section(kind, **{"from": source, **more})


NETWORKS = {
    "activations": [
        net(7, 5),
        plain(6),
        section("upsample", stride=1, scale=5),
        *[each for name in ACTIVATIONS for each in (route(1), section("activation", activation=name))],
    ],
    "convolutions": [
        net(9, 7),
        conv(6, 3),
        *side_by_side(
            section("convolutional", filters=2),
            conv(4, 3, groups=2, activation="mish"),
            conv(6, 5, 2, groups=6),
            conv(3, 2),
            conv(3, 3, pad=0, padding=2),
            conv(3, 3, dilation=2),
            conv(3, 3, stride_x=2, stride_y=3),
            conv(3, 3, 2, antialiasing=1),
            conv(3, 3, 2, antialiasing=2),
            conv(5, 3, flipped=1),
            conv(5, 3, 2, share_index=-2),
            section("batchnorm"),
        ),
    ],
    "windows": [
        net(12, 6),
        plain(144),
        *side_by_side(
            *[maxpool(*sizes) for sizes in [(2, 1), (2, 2), (3, 2), (4, 1), (5, 4), (13, 1)]],
            maxpool(3, 2, padding=0),
            section("maxpool", stride=3),
            maxpool(2, 2, antialiasing=1),
            maxpool(2, 1, stride_x=2),
            section("maxpool", maxpool_depth=1, out_channels=4),
            section("local_avgpool", size=3, stride=2),
            section("avgpool"),
            section("upsample"),
            section("upsample", stride=3, scale=0.5),
            section("upsample", stride=-2, scale=0.7),
            *[section(kind, stride=2, reverse=back) for kind in ("reorg", "reorg3d") for back in (0, 1)],
            section("reorg", stride=3),
            section("crop", crop_height=3, crop_width=7),
            section("crop", crop_height=6, crop_width=4, noadjust=1),
        ),
    ],
    "joins": [
        net(7, 7),
        plain(4),
        plain(6),
        plain(2),
        conv(8, 3, 2, pad=0),
        *side_by_side(
            *[shortcut(layer, activation="leaky") for layer in range(4)],
            shortcut(1, 2),
            shortcut(1, 3, weights_type="per_feature"),
            shortcut(1, 2, weights_type="per_channel", weights_normalization="relu"),
            shortcut(2, 0, weights_type="per_channel", weights_normalization="softmax", activation="swish"),
            route(1, 0, 2, groups=2, group_id=1),
            route(0, 0),
        ),
        route(3),
        shortcut(1),
        *side_by_side(plain(6, "logistic")),
        gate("sam", 1),
        section("avgpool"),
        gate("scale_channels", 1, activation="relu"),
        plain(1),
        gate("scale_channels", 0, scale_wh=1),
    ],
    "classifier": [
        net(6, 5, 1),
        conv(4, 3),
        section("connected", output=12, batch_normalize=1, activation="relu"),
        section("dropout", probability=0.5),
        section("connected", output=6),
        section("softmax", groups=2, temperature=0.5),
        *side_by_side(section("avgpool")),
        section("empty"),
        section("softmax"),
        section("cost", type="sse"),
    ],
    "heads": [
        net(24, 16),
        conv(18, 3, 4),
        *side_by_side(
            section("yolo", mask=(7, 2), anchors=ANCHORS, num=9, classes=4),
            section("yolo", anchors=ANCHORS[:4], num=2, classes=4, scale_x_y=1.2),
            section("yolo", anchors=ANCHORS[:4], num=2, classes=4, scale_x_y=2.0, new_coords=1),
            section("region", anchors=(1.1, 1.2, 3.4, 0.4), num=2, classes=4, softmax=1),
            section("region", anchors=(1.1, 1.2, 3.4, 0.4), num=2, classes=4),
        ),
    ],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_layer_equals_numpy(run, device, name):
    oracle = Oracle(NETWORKS[name])
    oracle.save()
    last = "detections" if oracle.heads else "output"
    want = {f"layer_{i}": result for i, result in enumerate(oracle.results)} | {last: oracle.output}
    got = run(*[f"--output={name}" for name in want], device=device)
    assert list(got) == list(want)
    for layer, values in want.items():
        assert got[layer].shape == values.shape, layer
        assert_allclose(got[layer], values, rtol=2e-5, atol=2e-5, err_msg=layer)


def test_batch_norm_has_darknets_epsilon(run):
    oracle = Oracle([net(4, 4), conv(3, activation="linear")], variance=1e-5)
    oracle.save()
    assert_allclose(run()["output"], oracle.output, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("header", [("<4i", 0, 1, 0, 7), ("<3iq", 0, 2, 5, 1 << 40), ("<3iq", 1, 0, 0, 7)])
def test_both_headers_are_read(run, header):
    oracle = Oracle(NETWORKS["classifier"])
    oracle.save(header=struct.pack(*header))
    assert_allclose(run()["output"], oracle.output, atol=1e-6)


def test_the_oldest_files_have_rates_for_a_header_and_transposed_matrices(run):
    oracle = Oracle([net(2, 2), section("connected", output=5)])
    oracle.weights[1] = oracle.weights[1].T
    oracle.save(header=struct.pack("<3fi", 0.01, 0.9, 0.0005, 7))
    assert_allclose(run()["output"], oracle.output, atol=1e-6)


def test_a_strided_shortcut_warns_only_where_the_weights_may_mean_another(kiln):
    oracle = Oracle([net(4, 4), plain(2), maxpool(2, 2), shortcut(0)])
    assert kiln.json("check", oracle.save())["warnings"] == []
    (warning,) = kiln.json("check", oracle.save(header=struct.pack("<3iq", 0, 2, 5, 0)))["warnings"]
    assert "flat arrays" in warning["message"]


def test_classfix_drops_the_classes_of_unlikely_boxes(run):
    oracle = Oracle([net(4, 4), plain(7), section("region", anchors=(1, 2), classes=2, softmax=1, classfix=-1)])
    oracle.save()
    likely = oracle.output[..., 4:5] >= 0.5
    assert 0 < likely.mean() < 1
    assert_allclose(run()["detections"][..., 5:], np.where(likely, oracle.output[..., 5:], 0), atol=1e-6)
