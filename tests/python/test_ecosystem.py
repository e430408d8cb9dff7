"""Habits of the libraries around PyTorch. Each follows eager mode, and stops capturing."""

import gradatim
import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn, optim
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from twins import Twins

pytestmark = pytest.mark.filterwarnings("error:this step", "ignore:.*weight_norm. is deprecated")


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=True,
    )
    return transformers.LlamaForCausalLM(config)


def twins_of(make, loss):
    """For models that cannot be copied."""
    twins = Twins(nn.Linear(1, 1), loss)
    twins.model, twins.eager = ((torch.manual_seed(0), make())[1] for _ in range(2))
    twins.optimizer = optim.SGD(twins.eager.parameters(), 0.01)
    optimizer = optim.SGD(twins.model.parameters(), 0.01)
    twins.step = gradatim.training_step(
        twins.model, optimizer, loss_fn=lambda *batch: loss(twins.model, *batch)
    )
    return twins


def assert_settles(twins, batches):
    twins.compare(batches[:-2])
    captures = twins.step.captures
    twins.compare(batches[-2:])
    assert twins.step.captures == captures


def flags_of(model):
    return [parameter.requires_grad for parameter in model.parameters()]


def without_adapter(model, ids):
    with model.disable_adapter():
        return model(ids).logits


def with_reference_adapter(model, ids):
    model.set_adapter("reference")
    logits = model(ids).logits
    model.set_adapter("default")
    return logits


@pytest.mark.parametrize("reference", [without_adapter, with_reference_adapter])
def test_a_reference_model_that_shares_the_weights(reference):
    def loss(model, ids):
        with torch.no_grad():
            before = reference(model, ids).log_softmax(-1)
        gain = (model(ids).logits.log_softmax(-1) - before).gather(2, ids[..., None]).sum((1, 2))
        return -functional.logsigmoid(10 * (gain[0] - gain[1]))

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(llama(), config)
    model.add_adapter("reference", config)
    twins = Twins(model, loss)
    assert_settles(twins, torch.randint(16, (4, 2, 3)))
    assert flags_of(model) == flags_of(twins.eager)
    assert twins.step.report().compilations == 1


@pytest.mark.parametrize("ends_frozen", [False, True])
def test_a_use_while_frozen_gets_no_gradient(ends_frozen):
    def loss(model, x):
        model[1].requires_grad_(False)
        fooled = model(x).square().sum()
        model[1].requires_grad_(True)
        judged = model[1](x).sum()
        model[1].bias.requires_grad = not ends_frozen
        return fooled + judged

    twins = Twins(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)), loss)
    for model in (twins.model, twins.eager):
        model[1].weight.requires_grad = False
    assert_settles(twins, torch.randn(5, 3))
    assert flags_of(twins.model) == flags_of(twins.eager)


def test_unfreezing_after_a_use_is_refused_and_undone():
    def loss(model, x):
        y = model(x)
        return y.sum() + model.weight.requires_grad_().sum()

    model = nn.Linear(3, 3)
    model.weight.requires_grad = False
    with pytest.raises(gradatim.Error, match="before its first use"):
        Twins(model, loss).step(torch.ones(3))
    assert flags_of(model) == [False, True]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: prune.ln_structured(prune.identity(layer, "weight"), "weight", 1, 2, 0),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
    ],
)
def test_a_weight_that_is_computed_in_each_call(wrap):
    twins = twins_of(lambda: wrap(nn.Linear(3, 3)), lambda model, x: model(x).square().sum())
    assert_settles(twins, torch.randn(5, 3))
    assert_close(twins.model.weight, twins.eager.weight)


def test_pruning_further_between_steps():
    twins = twins_of(lambda: nn.Linear(3, 3), lambda model, x: model(x).square().sum())
    for _ in range(2):
        for model in (twins.model, twins.eager):
            prune.l1_unstructured(model, "weight", 2)
        twins.compare(torch.randn(2, 3))
    for model in (twins.model, twins.eager):
        prune.remove(model, "weight")
    assert_settles(twins, torch.randn(3, 3))


def test_lazy_modules_are_initialized_as_in_eager_mode():
    def make():
        return nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(1))

    def loss(model, x):
        return model(x).square().sum()

    twins, batches = twins_of(make, loss), torch.randn(5, 4, 2)
    torch.manual_seed(1)
    loss(twins.eager, batches[0]).backward()
    twins.optimizer.step()
    torch.manual_seed(1)
    twins.step(batches[0])
    assert_settles(twins, batches[1:])


def test_a_string_that_a_model_only_passes_along_is_not_read():
    twins, ids = Twins(llama(), lambda model, batch: model(**batch).loss), torch.randint(16, (2, 3))
    assert_settles(twins, [{"input_ids": ids, "labels": ids, "path": str(i)} for i in range(5)])


def test_labels_for_the_profiler():
    @torch.profiler.record_function("loss")
    def loss(model, x):
        with torch.profiler.record_function("forward"):
            return model(x).sum()

    twins = Twins(nn.Linear(3, 3), loss)
    twins.compare(torch.randn(3, 3))
    assert twins.step.captures == 1


@pytest.mark.parametrize("pure", [[], ["LlamaDecoderLayer"], ["LlamaModel"]])
def test_a_cache_in_the_result(pure):
    def loss(model, ids):
        output = model(ids, labels=ids)
        return output.loss, output.past_key_values

    model, ids = llama(), torch.randint(16, (2, 3))
    gradatim.mark_pure_modules(model, pure)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), 0), loss_fn=lambda ids: loss(model, ids)
    )
    for _ in range(2):  # transformers fills caches of its own in its first call.
        step(ids)
    captures, caches = step.captures, [step(ids)[1] for _ in range(2)]
    assert step.captures == captures
    assert [cache.get_seq_length() for cache in caches] == [3, 3]
    with torch.no_grad():
        following = model(ids[:, :1], past_key_values=caches[0]).logits
        assert_close(following, model(torch.cat([ids, ids[:, :1]], 1)).logits[:, 3:])
    assert caches[1].get_seq_length() == 3


def test_export_gives_the_tensors_of_a_cache_and_takes_them():
    model, ids = llama().eval(), torch.randint(16, (2, 3))
    logits, keys, values = gradatim.export(model, ids[:, :2])(ids[:, :2].numpy())
    with torch.no_grad():
        whole, cache = model(ids).logits, model(ids[:, :2]).past_key_values
    np.testing.assert_allclose(logits, whole[:, :2], atol=1e-6)
    decode = gradatim.export(model, ids[:, 2:], {"past_key_values": cache})
    np.testing.assert_allclose(decode(ids[:, 2:].numpy(), keys, values)[0], whole[:, 2:], atol=1e-6)
    assert cache.get_seq_length() == 2
