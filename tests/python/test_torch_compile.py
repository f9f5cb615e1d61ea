"""torch.compile(model, backend="kiln") gives PyTorch's answers, and leaves to PyTorch only what it must."""

import logging

import kilnrt
import pytest

pytestmark = pytest.mark.large


@pytest.fixture
def torch():
    import kilnrt.torch  # noqa: F401 (a package that is not installed has no entry point)
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield torch


@pytest.fixture
def builds(caplog):
    """Counts the engines built so far."""
    caplog.set_level(logging.INFO, "kilnrt")
    return lambda: sum("built an engine" in message for message in caplog.messages)


def compiled(torch, model, dynamic=None, **options):
    return torch.compile(model, backend="kiln", dynamic=dynamic, options={"effort": 0, **options})


def places(model, *inputs):
    return [piece.runs_in for piece in kilnrt.torch.explain(model, *inputs).pieces]


def assert_same(torch, got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)


def small_net(torch, device):
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval().to(device)


@pytest.fixture(scope="module")
def cube_root():
    import torch

    @torch.library.custom_op("kiln_tests::cube_root", mutates_args=())
    def cube_root(x: torch.Tensor) -> torch.Tensor:
        return x.sign() * x.abs() ** (1 / 3)

    cube_root.register_fake(torch.empty_like)
    return cube_root


def test_a_custom_operator_makes_three_pieces(torch, device, cube_root):
    net = small_net(torch, device)

    def model(x):
        features = net[:4](x)
        return net[4:](cube_root(features + 1)) + features.mean()

    fast, x = compiled(torch, model), torch.randn(2, 3, 12, 12, device=device)
    assert_same(torch, fast(x), model(x))
    before, middle, after = kilnrt.torch.explain(fast, x).pieces
    assert (before.runs_in, middle.runs_in, after.runs_in) == ("kiln", "pytorch", "kiln")
    assert middle.operators == 1
    assert "kiln_tests::cube_root" in str(middle)
    assert "Kiln has no such operator" in str(middle)


def test_without_fallback_the_operator_is_named(torch, cube_root):
    with pytest.raises(Exception, match="kiln_tests::cube_root"):
        compiled(torch, lambda x: cube_root(x + 1), fallback=False)(torch.ones(3))


def test_open_sizes_share_one_engine(torch, device, builds):
    net = small_net(torch, device)
    fast = compiled(torch, net, dynamic=True)
    counts = torch._dynamo.utils.counters["stats"]
    graphs_before = counts["unique_graphs"]
    for shape in [(2, 3, 12, 14), (5, 3, 20, 9), (4, 3, 8, 16), (6, 3, 14, 18), (7, 3, 22, 11)]:
        x = torch.randn(shape, device=device)
        assert_same(torch, fast(x), net(x))
    # On a GPU, PyTorch's own guards may tell some sizes apart.
    assert builds() == counts["unique_graphs"] - graphs_before <= (1 if device == "cpu" else 2)


@pytest.mark.parametrize("change", ["in place", "through data", "load_state_dict", "replaced"])
def test_changed_weights_are_noticed(torch, device, builds, change):
    net, x = small_net(torch, device), torch.randn(2, 3, 12, 12, device=device)
    fast = compiled(torch, net)
    fast(x)
    net[0].weight.data_ptr()  # It might be written through this, but is not.
    fast(x)
    assert builds() == 1
    if change == "in place":
        net[0].weight.mul_(2)
    elif change == "through data":
        net[1].running_mean.data.add_(1)
    elif change == "load_state_dict":
        net.load_state_dict(small_net(torch, device).state_dict())
    else:
        net[-1].bias = torch.nn.Parameter(torch.randn(5, device=device))
    assert_same(torch, fast(x), net(x))


def test_modules_of_one_kind_keep_their_own_weights(torch, builds):
    nets, x = [small_net(torch, "cpu") for _ in range(2)], torch.randn(1, 3, 12, 12)
    pairs = [(compiled(torch, net), net) for net in nets]
    for fast, net in pairs * 2:
        assert_same(torch, fast(x), net(x))
    assert builds() == 2


def test_weights_that_keep_changing_become_inputs(torch, builds):
    net, x = small_net(torch, "cpu"), torch.randn(1, 3, 12, 12)
    fast = compiled(torch, net)
    for _ in range(8):
        net[-1].bias.add_(1)
        assert_same(torch, fast(x), net(x))
    assert builds() == 4


def test_results_outlive_later_calls_and_inputs_may_be_written(torch, device):
    def model(x, total):
        total.add_(x.sum(0))
        y = x.exp()
        return y, y[1:].T

    fast, x = compiled(torch, model), torch.randn(3, 4, device=device)
    total = torch.zeros(4, device=device)
    y, view = fast(x, total)
    fast(2 * x, total)
    assert_same(torch, (y, total), (x.exp(), 3 * x.sum(0)))
    y.zero_()
    assert not view.any()


def test_inputs_may_have_any_strides(torch, device):
    net = small_net(torch, device)[:4]
    fast, x = compiled(torch, net), torch.randn(2, 3, 12, 24, device=device)
    for form in (x.contiguous(memory_format=torch.channels_last), x[..., 1::2], x[:1].expand(2, -1, -1, -1)):
        assert_same(torch, fast(form), net(form))


def test_training_stays_in_pytorch(torch):
    net, x = small_net(torch, "cpu").train(), torch.randn(2, 3, 12, 12)
    fast = compiled(torch, net)
    with torch.enable_grad():
        fast(x).sum().backward()
        assert places(fast, x) == ["pytorch"]
    assert net[0].weight.grad.abs().sum() > 0


def test_random_numbers_are_pytorchs(torch):
    def model(x):
        return (x.exp() + torch.rand_like(x)).tanh()

    x, results = torch.randn(4, 5), []
    for each in (model, compiled(torch, model)):
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(torch, *results)


def test_sizes_that_depend_on_data_stay_in_pytorch(torch):
    def model(x):
        return (x.exp()[x > 0] * 2).sum()

    fast = compiled(torch, model)
    for _ in range(3):
        x = torch.randn(20)
        assert_same(torch, fast(x), model(x))


@pytest.mark.parametrize("options", [{"precission": "fp16"}, {"precision": "half"}, {"effort": 9}, {"frozen": "yes"}])
def test_a_wrong_option_is_named(torch, options):
    with pytest.raises(Exception, match=next(iter(options))):
        compiled(torch, torch.nn.ReLU(), **options)(torch.ones(2))


@pytest.mark.usefixtures("gpu")
def test_work_keeps_its_order_on_the_callers_stream(torch):
    net, x = small_net(torch, "cuda"), torch.zeros(2, 3, 12, 12, device="cuda")
    fast, stream, want = compiled(torch, net), torch.cuda.Stream(), net(x + 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        fast(x)
        torch.cuda._sleep(200_000_000)
        got = fast(x.add_(1)).clone()
        assert not stream.query(), "the call waited for the GPU"
    stream.synchronize()
    assert_same(torch, got, want)


@pytest.mark.usefixtures("gpu")
def test_a_call_can_be_captured_in_a_cuda_graph(torch):
    net, x = small_net(torch, "cuda"), torch.zeros(2, 3, 12, 12, device="cuda")
    fast, stream, graph = compiled(torch, net), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        fast(x)
    with torch.cuda.graph(graph, stream=stream):
        y = fast(x)
    x.normal_()
    graph.replay()
    assert_same(torch, y, net(x))


def test_autocast_gives_pytorchs_types(torch, device):
    net, x = small_net(torch, device), torch.randn(2, 3, 12, 12, device=device)
    fast = compiled(torch, net)
    with torch.autocast(device, torch.bfloat16):
        assert_same(torch, fast(x), net(x), 2e-2)
        assert places(fast, x) == ["kiln"]


# Each works on x of [n, 4, 6, 8], and on i, three indices below 4.
FORMULAS = {
    "unary": """
        x.abs().sqrt(), x.exp().log(), x.expm1().log1p(), x.erf(), x.sin().asin(), x.cos().acos(), x.atan().tan(),
        x.sinh().asinh(), (x.cosh() + 1).acosh(), (x.tanh() / 2).atanh(), x.floor(), x.ceil(), x.round(), x.trunc(),
        x.sign(), -x.exp().rsqrt(), x.exp().log2(), x.exp().log10(), x.exp().reciprocal(), x.log().isnan(),
        (1 / x.floor()).isinf(), x.log().nan_to_num()""",
    "activations": """
        F.relu(x), F.relu6(x * 9), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.hardswish(x),
        F.hardsigmoid(x), F.leaky_relu(x, 0.2), F.prelu(x, x[0, :, 0, 0]), F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0),
        F.softplus(x, 2, 1), F.softplus(x), F.glu(x), F.logsigmoid(x), F.hardshrink(x), F.threshold(x, 0.1, 3),
        x.clamp(-0.5, 0.5), x.clamp_min(0.1), x.clamp_max(0.2), x.sigmoid()""",
    "arithmetic": """
        x + i[0], torch.add(x, x, alpha=3), 2 - x, x / 3, i / 2, (i - 2) // 2, (i - 2) % 3, (i - 2).fmod(2),
        x % 0.7, x.fmod(0.7), torch.div(i - 2, 2, rounding_mode="trunc"), x**2, 2**x, i**2, x.maximum(-x),
        x.lerp(-x, 0.3), x.addcmul(x, x), x > 0, i != 1, i <= 1.5, (x > 0) & (x < 1), ~(x > 0), i ^ 3,
        (x > 0) + (x < -1), torch.where(x > 0, x, 2.0), x.masked_fill(x > 0, -torch.inf), (x * 3).int(),
        x.double().half(), x * x.shape[0], x / x.shape[0] ** 0.5""",
    "movement": """
        x.permute(3, 0, 2, 1) + 1, x.flatten(1)[:, 3::5] + 1, x[-1, :, None, -3:] + 1, x.flip(1, 3),
        x.repeat(2, 1, 1, 2), torch.cat([x, x[:, :1]], 1), torch.stack(x.unbind(1), -1), x.split([1, 3], 1)[1] + 1,
        x.chunk(3, 3)[2] + 1, x.roll((1, -2), (2, 3)), x.tril(1), x.triu(-1), F.pad(x, (1, -2, 0, 3), value=2),
        F.pad(x, (1, 2, 3, 0), "reflect"), F.pad(x, (1, 2, 3, 0), "replicate"), F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(x, 2), x[:, :1].expand(-1, 3, -1, -1) + 1, torch.arange(x.shape[0], device=x.device) * 2,
        torch.arange(0.5, 3, 0.5, device=x.device) + x[0, 0, 0, 0],
        torch.full_like(x, 3) + x.new_ones(8) + x.new_zeros(6, 1)""",
    "indexing": """
        x[:, i], x[:, i, i], x[:, i, :, i - 3], x.index_select(2, i), F.embedding(i, x[0, 0]),
        x.gather(3, i.expand(x.shape[0], 4, 6, 3)), x.index_put((i[:1] * 0, i), x[0, :3] * 2),
        x.index_copy(1, i, x[:, :3]), x.slice_scatter(x[:, :, :2] * 2, 2, 1, 3),
        x.slice_scatter(x[:, :, :3] * 2, 2, step=2), x.select_scatter(x[:, 0], 1, -1)""",
    "reductions": """
        x.sum(), x.sum((1, 3), keepdim=True), x.mean(-1), x.prod(1), x.amax((0, 2)), x.min(), *x.max(2),
        x.argmin(1), x.argmax(), (x > 2).any(1), (x > -2).all(), (x > 0).sum(1), x.var(2), x.std(),
        *torch.var_mean(x, 1, correction=0), x.norm(dim=1), x.logsumexp(2), x.cumsum(3), *x.topk(3), x.softmax(1),
        x.log_softmax(-1), F.normalize(x)""",
    "layers": """
        F.conv2d(x, x[0].reshape(4, 2, 4, 6)[..., :3], x[0, :, 0, 0], 2, (1, 2), 1, 2),
        F.conv1d(x[:, :, 0], x[0, :, :4, :3]), F.conv_transpose2d(x, x[0].reshape(4, 3, 4, 4), None, 2, 1, 1),
        x @ x.mT, F.linear(x, x[0, 0], x[0, 0, :, 0]),
        torch.baddbmm(x[0, :, :, :6], x[0], x[0].mT, beta=2, alpha=3), F.layer_norm(x, (6, 8)), F.group_norm(x, 2),
        F.rms_norm(x, (8,)), F.instance_norm(x), F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, (3, 2)),
        F.interpolate(x, scale_factor=2), F.interpolate(x, (9, 5), mode="bilinear"),
        F.grid_sample(x, x[..., :2], align_corners=False)""",
    "attention": """
        F.scaled_dot_product_attention(x, x.cos(), x.sin()),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
        F.scaled_dot_product_attention(x, x, x, x[:, :1, :, :6] > -1, scale=0.3)""",
}


@pytest.mark.parametrize("family", FORMULAS)
def test_operators_run_in_kiln_and_give_pytorchs_answers(torch, device, family):
    model = eval(f"lambda x, i: ({FORMULAS[family]})", {"torch": torch, "F": torch.nn.functional})
    x, i = torch.randn(3, 4, 6, 8, device=device), torch.tensor([2, 0, 3], device=device)
    torch._dynamo.mark_dynamic(x, 0)
    fast = compiled(torch, model, fallback=False)
    for batch in (x, torch.randn(5, 4, 6, 8, device=device)):
        torch.testing.assert_close(fast(batch, i), model(batch, i), rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("name", ["resnet50", "efficientnet_b0", "coatnet0", "bert_base"])
def test_a_real_model_is_one_engine(torch, device, name):
    from zoo import ZOO

    model, inputs = ZOO[name].model().to(device), [x.to(device) for x in ZOO[name].inputs(1).values()]
    fast, want = compiled(torch, model), model(*inputs)
    assert (fast(*inputs) - want).norm() <= 2e-4 * want.norm()
    assert places(fast, *inputs) == ["kiln"]
