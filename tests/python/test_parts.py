"""The C++ library's everyday parts against PyTorch. tests/parts/main.cpp is their other side."""

import subprocess
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn, optim
from torch.nn import functional as f

close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-10)


def regression(x, y, reduction):
    r = {"reduction": reduction}
    huber = [f.huber_loss(x, y, delta=1.5, **r), f.smooth_l1_loss(x, y, beta=0.7, **r)]
    return [f.mse_loss(x, y, **r), f.l1_loss(x, y, **r), *huber, f.l1_loss(x, y, **r)]


def classification(x, p, w, labels, reduction):
    r, w = {"reduction": reduction}, w.detach()
    divergences = f.kl_div(x.log_softmax(1), p, reduction="none").sum(1)
    return [
        f.cross_entropy(x, labels, **r),
        f.cross_entropy(x, labels, label_smoothing=0.2, **r),
        f.cross_entropy(x, labels, w, label_smoothing=0.2, **r),
        f.cross_entropy(x, p, w, label_smoothing=0.1, **r),
        f.nll_loss(x, labels, **r),
        f.binary_cross_entropy(x.sigmoid(), p, **r),
        f.binary_cross_entropy_with_logits(x, p, **r),
        f.binary_cross_entropy_with_logits(x * 3, p, pos_weight=w, **r),
        {"mean": divergences.mean(), "sum": divergences.sum(), "none": divergences}[reduction],
    ]


def linear_cross_entropy(x, head, labels):
    smooth = partial(f.cross_entropy, x @ head.T, labels, label_smoothing=0.3)
    return [smooth(), smooth(reduction="sum")]


def arrays(x, ids):
    f64 = {"dtype": torch.float64}
    return [
        *(torch.eye(3, **f64), torch.linspace(-1, 2, 7, **f64), torch.linspace(3, 9, 1, **f64)),
        *(f.one_hot(ids, 4), x.tril(), x.tril(-1), x.triu(2)),
        *(x.flatten(), x.flatten(1), x.flatten(0, -2), x.norm(), x.norm(1, -1, True)),
        *(torch.where(x > 1, 0, x).prod(1), x.prod(0, True).prod(2, True), (ids + 1).prod()),
        *(x.split(2, -1)[2], x.split([1, 3], 1)[1]),
    ]


def subscripts(x, ids):
    back = ids - 2
    return [
        *(x[1], x[-1][2], x[1, -2, 3], x[1:], x[:, 0:-1:2], x[..., 0], x[None, 0, ..., None, -9:9]),
        *(x[ids], x[:, back], x[ids, back], x[:, ids, ids[0]], x[ids, 1:, back]),
        *(x[0, :, ids], x[ids, 1, back]),
    ]


def jvp(x, w, dx, dw):
    def function(x, w):
        states = [torch.zeros(4, dtype=x.dtype)]
        for row in x:
            states.append(torch.tanh(states[-1] @ w + row))
        centered = x - x.mean(1, keepdim=True)
        normal = centered / (centered.square().mean(1, keepdim=True) + 1e-5).sqrt()
        return (x @ w).softmax(1), normal * w.amax(), x, torch.stack(states[1:]), x.detach().sum()

    return torch.func.jvp(function, (x, w), (dx, dw))[1]


def vmap(x, w, targets):
    own_gradient = torch.func.grad(lambda w, row, target: f.mse_loss(w @ row, target))
    return [
        torch.vmap(torch.func.grad(lambda row: (w @ row).sin().sum()))(x),
        torch.vmap(own_gradient, (None, 0, 0))(w, x, targets).detach(),
        torch.vmap(torch.vmap(torch.mul))(x, targets),
        torch.vmap(lambda row: row.cumsum(0).sort().values)(x),
    ]


def attention(layer, x, memory):
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    first = (torch.arange(3) == 0).expand(2, 3)
    calls = [layer(x, x, x), layer(x, x, x, attn_mask=future), layer(x[0], x[0], x[0])]
    return [out for out, _ in [*calls, layer(x, memory, memory * 2, key_padding_mask=first)]]


def lstm(layer, x, *first):
    output, last = layer(x, first)
    return [output, *last]


OPS = {
    f"{case.__name__}-{reduction}": partial(case, reduction=reduction)
    for case in (regression, classification)
    for reduction in ("mean", "sum", "none")
} | {case.__name__: case for case in (linear_cross_entropy, arrays, subscripts, jvp, vmap)}

DEEP = {"num_layers": 2, "batch_first": True, "bidirectional": True}
HEAD = nn.Sequential(nn.Linear(6, 3), nn.Tanh())
LAYERS = {
    "sequential": (nn.Sequential(nn.Conv2d(6, 2, 3), nn.ReLU(), nn.Flatten(), HEAD), None),
    "group_norm": (nn.GroupNorm(3, 6), None),
    "conv_transpose1d": (nn.ConvTranspose1d(4, 3, 3, dilation=2, bias=False), None),
    "conv_transpose2d": (nn.ConvTranspose2d(6, 4, (3, 2), 2, (1, 0), 1, groups=2), None),
    "upsample": (nn.Upsample(scale_factor=2), None),
    "upsample_linear": (nn.Upsample(scale_factor=1.5, mode="bilinear"), None),
    "attention": (nn.MultiheadAttention(6, 2, batch_first=True), attention),
    "lstm": (nn.LSTM(6, 3, **DEEP), lstm),
    "gru": (nn.GRU(6, 3, **DEEP), lambda layer, *inputs: layer(*inputs)),
    "plain_gru": (nn.GRU(6, 5, bias=False), lambda layer, x: layer(x)[:1]),
}
OPTIMIZERS = {
    "adamw": optim.AdamW,
    "sgd": partial(optim.SGD, momentum=0.9),
    "rmsprop": optim.RMSprop,
    "rmsprop_centered": partial(optim.RMSprop, alpha=0.9, momentum=0.5, centered=True),
    "muon": optim.Muon,
    "muon_matched": partial(optim.Muon, nesterov=False, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
}


@pytest.fixture(scope="module")
def theirs():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    model(torch.randn(8, 3))
    return model.to(torch.bfloat16).eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, theirs):
    folder = tmp_path_factory.mktemp("parts")
    save_file(theirs.state_dict(), folder / "theirs.safetensors")
    subprocess.run(["everyday_parts"], cwd=folder, check=True)
    return folder


def numbered(file, prefix):
    return [file[f"{prefix}.{i}"] for i in range(len(file)) if f"{prefix}.{i}" in file]


def check_case(file, function, parameters=()):
    inputs = [x.requires_grad_(x.is_floating_point()) for x in numbered(file, "input")]
    outputs = list(function(*inputs))
    close(numbered(file, "output"), outputs)
    sum((y * c).sum() for y, c in zip(outputs, numbered(file, "cotangent"), strict=True)).backward()
    for name, x in [*enumerate(inputs), *parameters]:
        if x.requires_grad:
            close(file[f"gradient.{name}"], torch.zeros_like(x) if x.grad is None else x.grad)


def test_every_case_is_compared(folder):
    assert {file.stem for file in folder.glob("*.case")} == {*OPS, *LAYERS, "saturated"}
    assert {file.stem for file in folder.glob("*.trained")} == set(OPTIMIZERS)


@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients_of_ops(folder, name):
    check_case(load_file(folder / f"{name}.case"), OPS[name])


@pytest.mark.parametrize("name", LAYERS)
def test_values_gradients_and_names_of_layers(folder, name):
    layer, call = LAYERS[name]
    layer.double().load_state_dict(load_file(folder / f"{name}.weights"))
    function = partial(call, layer) if call else lambda x: [layer(x)]
    check_case(load_file(folder / f"{name}.case"), function, layer.named_parameters())


def test_saturated_probabilities_give_finite_losses_and_the_wrong_ones_a_push(folder):
    file = load_file(folder / "saturated.case")
    ends, wanted = file["input.0"].requires_grad_(), torch.tensor([1.0, 0, 0, 1]).double()
    losses = f.binary_cross_entropy(ends, wanted, reduction="none")
    close(file["output.0"], losses)
    close(file["output.1"], f.kl_div((wanted + 0.5).log(), wanted, reduction="sum"))
    losses.backward(file["cotangent.0"])
    close(file["gradient.0"][:2], ends.grad[:2], rtol=1e-6)
    assert file["gradient.0"].isfinite().all()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_with_groups_and_a_schedule(folder, name, monkeypatch):
    # PyTorch's Muon iterates in bf16, and in place. Ours keeps the parameter's precision.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    file = load_file(folder / f"{name}.trained")
    tall, wide = (x.requires_grad_() for x in numbered(file, "first"))
    groups = [{"params": [tall]}, {"params": [wide], "lr": 0.025, "weight_decay": 0.3}]
    optimizer = OPTIMIZERS[name](groups, lr=0.05)
    schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for _ in range(5):
        optimizer.zero_grad()
        (tall @ wide).sin().sum().backward()
        optimizer.step()
        schedule.step()
    close(numbered(file, "last"), [tall, wide])


def warmed_up_cosine(optimizer):
    warmup = optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 3)
    cosine = optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)
    return optim.lr_scheduler.SequentialLR(optimizer, [warmup, cosine], [3])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("linear", lambda o: optim.lr_scheduler.LinearLR(o, 1, 0.2, 8)),
        ("cosine", lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 12, 0.02)),
        ("exponential", lambda o: optim.lr_scheduler.ExponentialLR(o, 0.9)),
        ("warmup", warmed_up_cosine),
    ],
)
def test_schedules(folder, name, make):
    optimizer = optim.SGD([torch.zeros(1)], lr=0.1)
    schedule = make(optimizer)
    for ours in load_file(folder / "schedules")[name].tolist():
        assert ours == pytest.approx(schedule.get_last_lr()[0], abs=1e-12)
        optimizer.step()
        schedule.step()


def test_weights_start_within_the_same_bounds(folder):
    torch.manual_seed(0)
    fresh = nn.Sequential(nn.ConvTranspose2d(64, 32, 3), nn.MultiheadAttention(96, 2))
    for file, layer in [("fresh", fresh), ("fresh_lstm", nn.LSTM(64, 100))]:
        bounds = {name: x.abs().max() for name, x in load_file(folder / file).items()}
        expected = {name: x.abs().max() for name, x in layer.state_dict().items()}
        close(bounds, expected, rtol=0.15)


def test_draws_have_the_moments_of_their_distributions(folder):
    file = load_file(folder / "draws")
    p = file["p"]
    drawn = [
        (f.one_hot(file["categorical"], 4).double(), torch.distributions.OneHotCategorical(p)),
        (file["bernoulli"], torch.distributions.Bernoulli(p)),
        (file["normal"], torch.distributions.Normal(p, p + 1)),
    ]
    for values, distribution in drawn:
        # Within four standard errors, which is exactly where the probability is 0.
        error = (values.mean(0) - distribution.mean).abs()
        assert (error <= 4 * distribution.stddev / len(values) ** 0.5).all()
        close(values.std(0), distribution.stddev, rtol=0.04)


def test_weights_that_pytorch_saved_load(folder, theirs):
    close(load_file(folder / "ours")["output"], theirs.float()(torch.eye(3)), rtol=1e-5, atol=1e-6)
