"""Convolution, pooling, resampling and CTC from PyTorch, against eager mode."""

import math
from functools import partial

import gradatim
import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def layout(x):
    """The strides that matter."""
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1]


def check(cases, *, strides=False):
    """Each case is a function and its arguments. They all run as one step."""
    cases = [(f, [torch.nn.Parameter(x.clone()) for x in arguments]) for f, *arguments in cases]
    parameters = torch.nn.ParameterList([x for _, arguments in cases for x in arguments])
    layouts = []

    def loss_fn():
        results = [y for f, arguments in cases for y in tree_leaves(f(*arguments))]
        layouts.append([layout(y) for y in results])
        weights = (torch.arange(y.numel()).view(y.shape).add(1).sin() for y in results)
        terms = ((y * w).sum() for y, w in zip(results, weights, strict=True))
        return sum(terms), results

    loss, expected = loss_fn()
    gradients = torch.autograd.grad(loss, list(parameters))
    # With no rate, the first momentum is the gradient.
    optimizer = torch.optim.SGD(parameters.parameters(), lr=0, momentum=0.9)
    _, actual = gradatim.training_step(parameters, optimizer, loss_fn=loss_fn)()
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, equal_nan=True)
    close(actual, expected)
    close([optimizer.state[x]["momentum_buffer"] for x in parameters], list(gradients))
    if strides:
        assert layouts[1] == layouts[0]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_norms_between_convolutions():
    def case(norm):
        def block(x, weight, scale, shift):
            y = functional.conv2d(x, weight, padding=1) + 30
            return functional.max_pool2d(functional.silu(norm(y, scale, shift)), 2)

        return block, *map(torch.randn, ((3, 2, 9, 7), (6, 2, 3, 3), 6, 6))

    check(
        [
            case(lambda x, *affine: functional.batch_norm(x, None, None, *affine, training=True)),
            case(lambda x, *affine: functional.group_norm(x, 2, *affine)),
            case(lambda x, *affine: functional.instance_norm(x, None, None, *affine)),
        ]
    )


def test_second_derivatives_of_norms():
    def slope_of(norm):
        def slope(x):
            return torch.autograd.grad(norm(x).sin().sum(), x, create_graph=True)[0]

        return slope, torch.randn(3, 4, 5)

    batch_norm = partial(functional.batch_norm, running_mean=None, running_var=None, training=True)
    check([slope_of(batch_norm), slope_of(partial(functional.group_norm, num_groups=2))])


def test_convolutions():
    def case(op, x, weight, outputs, **options):
        return partial(op, **options), *map(torch.randn, (x, weight, outputs))

    strided = {"stride": (2, 1, 3), "padding": (1, 0, 2), "dilation": (2, 1, 1), "groups": 2}
    check(
        [
            case(functional.conv3d, (2, 4, 6, 4, 5), (6, 2, 3, 2, 2), 6, **strided),
            case(functional.conv3d, (2, 3, 4, 4), (3, 2, 1, 3, 3), 3, padding="same"),
            case(
                functional.conv_transpose3d,
                (2, 4, 3, 4, 5),
                (4, 3, 3, 2, 2),
                6,
                output_padding=(1, 0, 2),
                **strided,
            ),
            case(functional.conv_transpose3d, (1, 2, 2, 2, 2), (2, 3, 2, 2, 2), 3, stride=3),
            case(functional.conv_transpose2d, (2, 3, 4, 5), (3, 2, 4, 4), 2, stride=2, padding=1),
            case(
                functional.conv_transpose1d, (2, 3, 5), (3, 2, 3), 2, dilation=3, output_padding=2
            ),
        ]
    )


def test_pooling():
    # Rounding makes ties.
    volume = torch.randn(2, 2, 5, 6, 7).round()
    image = volume[:, :, 0].clone()
    with_nan = torch.where(image > 0, math.nan, image)
    edges = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    check(
        [
            (partial(functional.max_pool3d, **edges), volume),
            (
                partial(functional.max_pool3d, **edges, dilation=(2, 1, 3), return_indices=True),
                volume,
            ),
            (partial(functional.max_pool2d, **edges, return_indices=True), with_nan),
            (partial(functional.max_pool1d, **edges, dilation=2), image[0]),
            (partial(functional.avg_pool3d, **edges), volume),
            (partial(functional.avg_pool3d, **edges, count_include_pad=False), volume[0]),
            (partial(functional.avg_pool2d, **edges, divisor_override=5), image),
            (
                partial(functional.adaptive_max_pool3d, output_size=(2, 3, 9), return_indices=True),
                volume,
            ),
            (partial(functional.adaptive_max_pool1d, output_size=1), image[0]),
        ]
    )


def test_adaptive_pooling_keeps_the_layout():
    image, volume = torch.randn(2, 3, 6, 8), torch.randn(2, 3, 4, 5, 6)
    cases = [
        (partial(functional.adaptive_avg_pool2d, output_size=size), image)
        for size in (1, (3, 2), 5)
    ] + [
        (partial(functional.adaptive_max_pool2d, output_size=(4, 2)), image),
        (partial(functional.adaptive_avg_pool1d, output_size=1), image[0]),
        (partial(functional.adaptive_avg_pool3d, output_size=1), volume),
        (partial(functional.adaptive_avg_pool3d, output_size=(2, None, 7)), volume),
    ]
    check(cases + [(f, channels_last(x)) for f, x in cases], strides=True)


def test_interpolation():
    line, image, volume = torch.randn(2, 2, 7), torch.randn(1, 2, 9, 5), torch.randn(1, 2, 3, 4, 5)
    settings = [
        (line, {"mode": "nearest", "scale_factor": 1.7}),
        (line, {"mode": "linear", "size": 1, "align_corners": True}),
        (image, {"mode": "nearest", "scale_factor": (2, 3)}),
        (image, {"mode": "nearest-exact", "size": (4, 11)}),
        (image, {"mode": "bilinear", "scale_factor": (0.6, 2.3)}),
        (image, {"mode": "bicubic", "size": (4, 11), "align_corners": True}),
        (image, {"mode": "bicubic", "size": (4, 11), "antialias": True}),
        (image, {"mode": "bilinear", "scale_factor": (0.3, 0.9), "antialias": True}),
        (volume, {"mode": "trilinear", "size": (6, 4, 2)}),
        (volume, {"mode": "area", "size": (2, 3, 7)}),
    ]
    check([(partial(functional.interpolate, **options), x) for x, options in settings])


def test_an_infinite_input_stays_near_its_place():
    x = torch.randn(1, 1, 12).index_fill(2, torch.tensor(5), -math.inf)
    check(
        [(partial(functional.interpolate, size=17, mode=mode), x) for mode in ("nearest", "area")]
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    image = torch.randn(2, 2, 4, 5), 1.5 * torch.randn(2, 3, 4, 2)
    volume = torch.randn(1, 2, 3, 1, 4), 1.5 * torch.randn(1, 2, 3, 2, 3)
    sample = partial(functional.grid_sample, padding_mode=padding)
    check(
        [
            (partial(sample, mode="bicubic", align_corners=False), *image),
            (partial(sample, mode="nearest", align_corners=False), *image),
            (partial(sample, mode="bilinear", align_corners=True), *volume),
        ]
    )


def test_bilinear():
    check([(functional.bilinear, *map(torch.randn, [(2, 3, 4), (2, 3, 5), (6, 4, 5), 6]))])


LABELS = torch.tensor([[1, 2, 2, 3], [3, 3, 3, 1], [2, 1, 0, 0], [0, 0, 0, 0]])
# The second sequence is too short for its labels.
STEPS, LENGTHS = torch.tensor([7, 5, 4, 2]), torch.tensor([4, 4, 2, 0])
JOINED = LABELS[LABELS > 0]


def ctc(targets, steps=STEPS, lengths=LENGTHS, **options):
    return lambda x: functional.ctc_loss(x, targets, steps, lengths, **options)


def test_ctc_loss():
    x = torch.randn(7, 4, 4).log_softmax(-1)
    check(
        [
            (ctc(LABELS, reduction="none"), x),
            (ctc(JOINED, zero_infinity=True), x),
            (ctc(JOINED - 1, [7, 7, 4, 0], LENGTHS.tolist(), blank=3, reduction="sum"), x),
            (ctc(LABELS[0], STEPS[0], LENGTHS[0], reduction="none"), x[:, 0]),
        ]
    )


def test_ctc_loss_ignores_what_follows_its_targets_and_checks_its_lengths():
    model = torch.nn.Linear(3, 4)
    x = torch.randn(7, 4, 3)

    def loss_fn(targets, steps, lengths):
        return ctc(targets, steps, lengths, zero_infinity=True)(model(x).log_softmax(-1))

    expected = loss_fn(JOINED, STEPS, LENGTHS)
    step = gradatim.training_step(model, torch.optim.SGD(model.parameters(), 0.1), loss_fn=loss_fn)
    padded = functional.pad(JOINED, (0, 3), value=-100)
    torch.testing.assert_close(step(padded, STEPS, LENGTHS), expected)
    with pytest.raises(gradatim.Error, match="input_lengths must be from 0 to 7"):
        step(padded, STEPS + 1, LENGTHS)
    with pytest.raises(gradatim.Error, match="target_lengths do not fit"):
        step(padded, STEPS, LENGTHS + 1)


def test_a_transposed_convolution_trains_with_no_plain_product(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.ConvTranspose1d(3, 2, 4, 2))
    x = torch.randn(2, 2, 6)

    def loss_fn(x):
        return model(x).square().mean()

    step = gradatim.training_step(model, torch.optim.SGD(model.parameters(), 0.1), loss_fn=loss_fn)
    step(x)
    assert "convolution" in step.ir("plan")
    assert "matmul" not in step.ir("plan")
    step.save(tmp_path / "step.gstep")
    loaded = gradatim.load(tmp_path / "step.gstep")
    for _ in range(2):
        assert loaded(x.numpy()) == pytest.approx(step(x).item())
