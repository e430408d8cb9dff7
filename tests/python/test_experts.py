"""Grouped products, and the mixtures of experts that use them."""

import copy

import gradatim
import pytest
import torch
import transformers
from eager import assert_as_eager
from torch.nn import functional

import experts


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32)


def training(model, **options):
    return gradatim.training_step(model, torch.optim.SGD(model.parameters(), lr=0.1), **options)


def assert_trains_as_eager(model, step, batches):
    """Call it before the first step."""
    reference = copy.deepcopy(model)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for batch in batches:
        result = reference(**batch)
        loss = getattr(result, "loss", result)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(step(**batch), loss)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


class Product(torch.nn.Module):
    def __init__(self, a_shape, b_shape):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b = (torch.nn.Parameter(torch.randn(shape)) for shape in (a_shape, b_shape))

    def forward(self, offs):
        return functional.grouped_mm(self.a, self.b, offs=offs).sin().mean()


@pytest.mark.parametrize(
    "shapes", [((16, 8), (3, 8, 4)), ((3, 4, 8), (8, 16)), ((4, 16), (16, 8))], ids=str
)
def test_each_form_trains_under_any_routing(shapes):
    model = Product(*shapes)
    routings = [offsets(4, 12, 16), offsets(0, 0, 16), offsets(16, 16, 16)]
    assert_trains_as_eager(model, training(model), [{"offs": offs} for offs in routings])


def test_a_batch_of_matrices_needs_no_offsets():
    model = Product((3, 4, 8), (3, 8, 4))
    assert_trains_as_eager(model, training(model), [{"offs": None}])


def test_the_backend_multiplies_bfloat16():
    model = Product((16, 8), (3, 8, 8)).bfloat16()
    assert_as_eager(
        lambda a, b, offs: functional.grouped_mm(a, b.mT, offs=offs),
        *(model.a, model.b, offsets(8, 8, 16)),
    )


@pytest.mark.parametrize("ends", [(8, 4, 16), (-4, 8, 16), (4, 8, 20), (2**31 - 1, -(2**31), 0)])
def test_bad_offsets_change_nothing(ends):
    model = Product((16, 8), (3, 8, 4))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(gradatim.Error, match="offsets of a grouped product must be from 0 to 16"):
        training(model)(offsets(*ends))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def tiny_mixtral():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(**sizes, **heads, num_local_experts=4, use_cache=False)
    return transformers.MixtralForCausalLM(config)


def test_a_mixture_from_transformers_trains():
    model = tiny_mixtral()
    batches = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (2, 2, 6))]
    assert_trains_as_eager(model, training(model), batches)


def test_the_backend_takes_the_fallback_op_of_transformers():
    layer = tiny_mixtral().model.layers[0].mlp
    assert_as_eager(layer, torch.randn(2, 6, 16, requires_grad=True))


def test_the_benchmark_does_the_same_work_in_each_way():
    ours, *others = ([step(), step()] for step in experts.make_steps(64, 16, 8).values())
    assert all(losses == pytest.approx(ours, rel=1e-5) for losses in others)
