"""What a step takes and returns beside tensors, and what it says if its arguments keep changing."""

import collections
import dataclasses
import json
import pathlib
import re
import types
import warnings

import gradatim
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from torch import nn, optim
from torch.testing import assert_close
from twins import Twins

pytestmark = pytest.mark.filterwarnings("error:this (step|compiled function)")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: torch.Tensor
    path: list


class Plain:
    def __init__(self, x, path):
        self.x, self.path, self.itself = x, path, self


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def from_dict(kind):
    return lambda **items: kind(items)


BATCHES = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "UserDict": collections.UserDict,
    "MappingProxyType": from_dict(types.MappingProxyType),
    "BatchEncoding": from_dict(transformers.BatchEncoding),
    "BatchFeature": from_dict(transformers.BatchFeature),
    "SimpleNamespace": types.SimpleNamespace,
    "namedtuple": collections.namedtuple("Pair", "x path"),
    "dataclass": Frozen,
    "object": Plain,
    "own dict": OwnDict,
}


def twins_of(loss):
    torch.manual_seed(0)
    return Twins(nn.Linear(3, 3), loss)


def costs(step):
    return step.captures, step.report().compilations


@pytest.mark.parametrize("kind", BATCHES)
def test_a_batch_keeps_its_class_and_its_unread_paths_cost_one_capture(kind):
    batches = [BATCHES[kind](x=torch.randn(3), path=[f"{i}.png"] * i) for i in range(5)]
    wanted = type(batches[0])

    def loss(model, batch):
        assert batch.__class__ == wanted
        return model(batch.x if hasattr(batch, "x") else batch["x"]).square().sum()

    twins = twins_of(loss)
    twins.compare([(batch,) for batch in batches])
    assert costs(twins.step) == (2, 1)


@pytest.mark.parametrize(
    "value", [str, int, float, np.int64, np.arange, lambda i: (pathlib.Path(str(i)), {i: "a"})]
)
def test_a_value_that_is_only_passed_along_is_not_read(value):
    def loss(model, batch):
        moved = {key: x.to("cpu") if hasattr(x, "to") else x for key, x in batch.items()}
        x, note = moved.values()
        return model(x).sum(), None if note is None or torch.is_tensor(note) else note

    step = twins_of(loss).step
    for i in range(5):
        assert step({"x": torch.randn(3), "note": (note := value(i))})[1] is note
    assert costs(step) == (2, 1)


NAME = "bb"


def swallowing(name):
    try:
        return len("-".join([name, name]))
    except TypeError:
        return 3


def reassigning(name):
    other = name
    is_same = other is NAME
    other = None
    return is_same


def looping(name):
    other = count = 0
    for _ in range(2):
        count += other is NAME
        other = name
    other = None
    return count


def matching(name):
    match name:
        case "bb":
            return 2
    return 1


@pytest.mark.parametrize(
    "read",
    [
        len,
        lambda name: name == "bb",
        lambda name: name in "abbc",
        lambda name: {"bb": 2}.get(name, 1),
        lambda name: len(f"{name}"),
        lambda name: bool(re.match("b", name)),
        lambda name: len(json.dumps([name], default=str)),
        lambda name: len(json.dumps([name], default=lambda _: None)),
        lambda name: len(list(filter("bb".__eq__, [name]))),
        lambda name: name is NAME,
        lambda name: type(name) is str and name.startswith("b"),
        lambda name, kind=type: kind(name) in (str, bytes) and len(name),
        lambda name: np.array([name]).itemsize,
        lambda name: list(map(type, [name])) == [str] and len(name),
        lambda name: (lambda: name)() is NAME,
        reassigning,
        looping,
        swallowing,
        matching,
    ],
)
def test_a_string_that_is_read_is_followed(read):
    twins = twins_of(lambda model, x, name: model(x).square().sum() * (1.0 + read(name)))
    twins.compare([(torch.randn(3), name) for name in ("a", "d", NAME, "ccc", "a")])


def test_identifying_one_argument_does_not_read_the_others():
    def loss(model, x, name):
        return model(x).sum() * (type(model) is torch.nn.Linear)

    twins = twins_of(loss)
    twins.compare([(torch.randn(3), name) for name in "abcde"])
    assert twins.step.captures == 2


def test_c_code_that_goes_by_a_numbers_class_gets_the_number():
    twins = twins_of(lambda model, x, n: model(x).square().sum() * (np.array(n).dtype.kind == "i"))
    twins.compare([(torch.randn(3), n) for n in range(3)])


def test_one_value_may_be_read_and_another_not():
    twins = twins_of(lambda model, batch: model(batch["x"]).sum() * len(batch["task"]))
    twins.compare({"x": torch.randn(3), "task": "a" * (i % 2), "id": i} for i in range(8))
    assert twins.step.captures == 3


def test_a_value_that_is_logged_on_one_path_is_logged_as_it_is():
    log = []

    def loss(model, x, name):
        if len(x) > 1:
            log.append(name)
        return model(x).sum()

    step = twins_of(loss).step
    for i, rows in enumerate([1, 1, 1, 2, 1]):
        step(torch.ones(rows, 3), str(i))
    assert log == ["3"]


def test_arrays_and_objects_that_are_read_are_followed_as_they_change():
    def loss(model, batch, options):
        batch["seen"][:] = options.scale
        return model(torch.from_numpy(batch["x"])).square().sum() * options.scale * batch["weight"]

    twins, options = twins_of(loss), types.SimpleNamespace()
    batch = {"x": np.ones(3, "f4"), "weight": np.float32(2), "seen": np.zeros(1)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for i in range(6):
            batch["x"][0], options.scale = i // 2, 1 + i // 3
            twins.compare([(batch, options)])
    batch["seen"][:] = 0
    twins.step(batch, options)
    assert batch["seen"] == options.scale


def test_a_tokenizers_batches_settle_and_are_moved_in_place():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)

    def loss(model, batch):
        batch["labels"] = batch.to("cpu").input_ids + 1
        return (lambda input_ids, labels, **_: (model(input_ids) * labels).sum())(**batch)

    twins = Twins(nn.Embedding(2, 1), loss)
    twins.compare(tokenizer([text], return_tensors="pt") for text in ("a", "b", "a", "b"))
    assert costs(twins.step) == (2, 1)
    batch = tokenizer(["b"], return_tensors="pt")
    ids, encodings = batch.input_ids, batch.encodings
    twins.step(batch)
    assert batch.input_ids is ids
    assert batch.encodings is encodings
    assert batch["labels"].tolist() == [[2]]


def test_writes_to_an_object_are_repeated_and_results_keep_their_class():
    def loss(model, batch):
        batch.y = model(batch.x)
        del batch.x
        return batch.y.sum(), Frozen(batch.y, [batch.path])

    model = nn.Linear(3, 3)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), 0), loss_fn=lambda batch: loss(model, batch)
    )
    for i, x in enumerate(torch.randn(4, 3)):
        _, aux = step(batch := types.SimpleNamespace(x=x, path=str(i)))
        assert vars(batch).keys() == {"path", "y"}
        assert (batch.path, aux.path) == (str(i), [str(i)])
        assert_close([batch.y, aux.x], [model(x)] * 2)
    assert costs(step) == (2, 1)


def test_a_result_that_hides_its_tensors_is_refused():
    def loss(model, x):
        y = model(x)
        return y.sum(), lambda: y

    with pytest.raises(gradatim.Error, match="returns a function"):
        twins_of(loss).step(torch.ones(3))


def test_export_names_the_items_of_a_mapping_and_refuses_an_array():
    model = nn.Identity()
    model.forward = lambda batch: batch["x"] * 2
    exported = gradatim.export(model, (transformers.BatchEncoding({"x": torch.ones(())}),))
    assert exported(x=3.0) == 6
    with pytest.raises(gradatim.Error, match=r"0\.x is a ndarray"):
        gradatim.export(model, ({"x": np.ones(2)},))


# ---- Recompiling


def warnings_of(function, calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for arguments in calls:
            function(*arguments)
    return [str(one.message) for one in caught if str(one.message).startswith("this ")]


def summing_step(loss):
    weight = nn.ParameterList([torch.ones(())])
    return gradatim.training_step(
        weight, optim.SGD(weight.parameters()), loss_fn=lambda batch: weight[0] * loss(batch)
    )


def test_a_step_says_once_which_axis_keeps_changing():
    step = summing_step(lambda batch: batch["ids"][0, 0])
    calls = [({"ids": torch.ones(2, n), "path": str(n)},) for n in range(3, 15)]
    (message,) = warnings_of(step, calls)
    assert "axis 1 of the argument batch.ids, of which it has seen 9 (3, 4, 5," in message
    assert "pad that axis to a multiple of 8" in message


def test_a_step_says_once_which_number_decides_a_shape():
    step = summing_step(lambda batch: batch["x"][batch["position"]])
    calls = [({"x": torch.ones(12), "position": i},) for i in range(12)]
    (message,) = warnings_of(step, calls)
    assert "each value of the argument batch.position" in message


def test_buckets_and_numbers_that_become_inputs_get_no_warning():
    step = summing_step(lambda batch: batch["x"][0] * batch["rate"])
    calls = [({"x": torch.ones(16 * (1 + i % 10)), "rate": i / 7},) for i in range(2, 14)]
    assert warnings_of(step, calls) == []


def test_a_step_says_once_that_it_reads_a_new_array_in_every_call():
    step = summing_step(lambda batch: torch.from_numpy(batch)[0])
    (message,) = warnings_of(step, [(np.full(1, i, "f4"),) for i in range(70)])
    assert "reads the argument batch" in message


def test_the_backend_says_it_once_for_all_the_graphs_of_a_function():
    def function(tokens):
        doubled = tokens * 2
        torch._dynamo.graph_break()
        return doubled + 1

    compiled = torch.compile(function, backend="gradatim", dynamic=True)
    assert warnings_of(compiled, [(torch.ones(2, 16 * n),) for n in range(1, 4)]) == []
    (message,) = warnings_of(compiled, [(torch.ones(2, n),) for n in range(3, 12)])
    assert "axis 1 of the input tokens" in message


def test_the_loss_may_be_an_item_of_a_dict():
    model, x = nn.Linear(2, 1), torch.ones(2)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters()), loss_fn=lambda x: {"loss": model(x), "x": x}
    )
    assert_close(model(x), step(x))
