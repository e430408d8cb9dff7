"""A step follows its Python: what that reads between steps, and what it writes inside them."""

import argparse
import collections
import concurrent.futures
import contextvars
import copy
import ctypes
import dataclasses
import functools
import gc
import itertools
import operator
import pickle
import queue
import random
import sys
import threading
import types
import typing
import weakref

import gradatim
import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.fx import operator_schemas
from torch.nn import functional
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from twins import Twins

pytestmark = pytest.mark.filterwarnings("ignore:this step runs its Python again")


def eager_step(model, optimizer, loss_fn):
    def step(*args):
        optimizer.zero_grad()
        loss = loss_fn(*args)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def compare(scenario, steps=5):
    """A scenario gives a loss, what to do after each step, and what to read in the end."""
    results = []
    for make in (eager_step, gradatim.training_step):
        torch.manual_seed(0)
        np.random.seed(0)
        random.seed(0)
        model, batches = nn.Linear(3, 3), torch.randn(steps, 4, 3)
        loss_fn, between, final = (*scenario(model), lambda: [])[:3]
        step = make(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)
        seen = []
        for i, x in enumerate(batches):
            seen += [step(x), between(i)]
        results.append([seen, final(), dict(model.named_parameters())])
    assert_close(results[1], results[0])
    return step


def nothing(_):
    return None


# ---- Places that hold a value. Each gives a function that reads it, and one that writes it.

PLACES = []


def place(function):
    PLACES.append(function)
    return function


@place
def attribute(model):
    return lambda: model.scale, lambda value: setattr(model, "scale", value)


@place
def variable(_):
    held = None

    def write(value):
        nonlocal held
        held = value

    return lambda: held, write


@place
def global_variable(_):
    scope = {}
    exec("def read(): return held\ndef write(value):\n global held; held = value", scope)
    return scope["read"], scope["write"]


@place
def in_a_module(_):
    settings = types.ModuleType("settings")
    return lambda: settings.scale, lambda value: setattr(settings, "scale", value)


@place
def in_nested_containers(model):
    model.options = {"loss": [collections.deque([None])], "other": 1}

    def write(value):
        model.options["loss"][0][0] = value

    return lambda: model.options["loss"][-1][0], write


@place
def by_get(_):
    options = {}
    return lambda: options.get("scale", 7), lambda value: options.update(scale=value)


@place
def in_a_tuple(_):
    box = types.SimpleNamespace()
    return lambda: box.pair[1], lambda value: setattr(box, "pair", (0, value))


@place
def class_attribute(_):
    base = type("Base", (), {})
    instance = type("Derived", (base,), {})()
    return lambda: instance.scale, lambda value: setattr(base, "scale", value)


@place
def slot_behind_a_property(_):
    @dataclasses.dataclass(slots=True)
    class Options:
        hidden: object = None

        @property
        def scale(self):
            return self.hidden

    options = Options()
    return lambda: options.scale, lambda value: setattr(options, "hidden", value)


@place
def by_a_computed_name(_):
    options, i = argparse.Namespace(), 2
    return lambda: getattr(options, f"scale{i}"), lambda value: setattr(options, f"scale{i}", value)


@place
def by_a_given_name(_):
    options = argparse.Namespace()
    read = functools.partial(lambda name: getattr(options, name, 7), "scale")
    return read, lambda value: setattr(options, "scale", value)


@place
def by_nested_names(_):
    options = argparse.Namespace(inner=argparse.Namespace())
    key = "inner"
    return (
        lambda: getattr(getattr(options, key, None), "scale", getattr(options, "other", 7)),
        lambda value: setattr(options.inner, "scale", value),
    )


@place
def by_a_path(_):
    options = argparse.Namespace(inner=argparse.Namespace())

    def find(path):
        return functools.reduce(getattr, path.split("."), options)

    return lambda: find("inner.scale"), lambda value: setattr(options.inner, "scale", value)


@place
def in_a_loop_over_layers(_):
    layers = nn.ModuleList([nn.Identity(), nn.Identity()])
    layers[1].scale = 0

    def read():
        total = 0
        for _, layer in enumerate(layers):
            total = total + layer.scale
        return total

    return read, lambda value: setattr(layers[0], "scale", value)


@place
def behind_a_proxy(_):
    options = argparse.Namespace()
    proxy = weakref.proxy(options)
    return lambda: proxy.scale, lambda value: setattr(options, "scale", value)


@place
def by_vars(_):
    options = argparse.Namespace()
    return lambda: dict(**vars(options))["a"], lambda value: vars(options).update(a=value)


@place
def by_attrgetter(_):
    options, get = argparse.Namespace(), operator.attrgetter("scale")
    return lambda: get(options), lambda value: setattr(options, "scale", value)


@place
def in_a_copy(_):
    options = argparse.Namespace()
    return lambda: copy.copy(options).scale, lambda value: setattr(options, "scale", value)


@place
def keyword_of_a_partial(_):
    read = functools.partial(lambda scale: scale)
    return read, lambda value: read.keywords.update(scale=value)


@place
def default_argument(_):
    def read(scale=None):
        return scale

    def write(value):
        read.__defaults__ = (value,)

    return read, write


@place
def behind_a_decorator_and_a_generator(_):
    held = []

    def values():
        yield from held

    read = torch.no_grad()(lambda: next(values()))
    return read, lambda value: held.__setitem__(slice(None), [value])


@place
def attribute_dict(_):
    class Options(dict):
        __getattr__ = dict.__getitem__

    options = Options()
    return lambda: options.scale, lambda value: options.update(scale=value)


@place
def behind_a_weak_reference(_):
    options = argparse.Namespace()
    reference = weakref.ref(options)
    return lambda: reference().scale, lambda value: setattr(options, "scale", value)


@place
def thread_local(_):
    local = threading.local()
    return lambda: local.scale, lambda value: setattr(local, "scale", value)


@place
def context_variable(_):
    scale = contextvars.ContextVar("scale")
    return scale.get, lambda value: scale.set(value) and None


def small_array(_):
    array = np.zeros(2)
    return lambda: torch.tensor(array, dtype=torch.float32)[1], array.fill


def shared_array(_):
    array = np.zeros(2, np.float32)
    return lambda: torch.from_numpy(array)[1], array.fill


def native_field(_):
    number = ctypes.c_double()
    return lambda: number.value, lambda value: setattr(number, "value", value)


def by_name(function):
    return function.__name__


@pytest.mark.parametrize("where", [*PLACES, small_array, shared_array, native_field], ids=by_name)
def test_a_number_that_changes_is_followed_and_compiles_twice(where):
    def scenario(model):
        read, write = where(model)
        write(1.0)
        return lambda x: (model(x) * read()).square().mean(), lambda i: write(0.9 - i // 2 / 4)

    step = compare(scenario)
    assert step.captures == 3
    assert step.report().compilations <= 2


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_to_random_places(seed):
    def scenario(model):
        dice = random.Random(seed)
        places = [where(model) for where in dice.sample(PLACES, 4)]

        def draw():
            kind = dice.choice([float, float, int, torch.tensor])
            return kind(dice.uniform(0, 2))

        for _, write in places:
            write(draw())
        plan = []
        actions = [
            lambda read, write, y: write(y.detach().mean().tanh()),
            lambda read, write, y: write(read() * 0.5 + 0.25),
            lambda read, write, y: write(np.random.uniform()),
            lambda read, write, y: write(0.75),
            lambda read, write, y: torch.is_tensor(read()) and read().mul_(0.9),
        ]

        def loss_fn(x):
            y = model(x)
            for read, _ in places:
                y = y * 0.5 + (y * (read() + 0)).tanh()
            for action, (read, write) in plan:
                action(read, write, y)
            return y.square().mean()

        def between(_):
            read, write = dice.choice(places)
            match dice.randrange(6):
                case 0:
                    write(draw())
                case 1 if torch.is_tensor(read()):
                    read().add_(0.125)
                case 2:
                    plan.append((dice.choice(actions), (read, write)))
                case 3:
                    plan.clear()
            return copy.deepcopy([read() for read, _ in places])

        return loss_fn, between

    # Fourteen steps amplify f32's rounding.
    torch.set_default_dtype(torch.float64)
    try:
        compare(scenario, steps=14)
    finally:
        torch.set_default_dtype(torch.float32)


# ---- Other changes between steps


def add_hook(model, i):
    if i == 1:
        model.register_forward_hook(lambda module, inputs, y: y * 2)
    if i == 3:
        model._forward_hooks.clear()


def replace_forward(model, i):
    model.forward = lambda x: functional.linear(x, model.weight) * (i % 2)


def add_parametrization(model, i):
    if i == 2:
        parametrize.register_parametrization(model, "weight", nn.Tanh())


def prune_a_column(model, i):
    if i in (1, 3):
        prune.custom_from_mask(model, "weight", (torch.arange(3) != i // 2).expand(3, 3))


def widen(model, i):
    if i == 2:
        for parameter in model.parameters():
            parameter.data = torch.cat([parameter.data] * 2)


def freeze(model, i):
    model.bias.requires_grad_(i % 2 == 1)


@pytest.mark.parametrize(
    "change",
    [add_hook, replace_forward, add_parametrization, prune_a_column, widen, freeze],
    ids=by_name,
)
def test_a_change_to_the_model(change):
    compare(lambda model: (lambda x: model(x).square().mean(), functools.partial(change, model)))


def test_a_global_hook_a_dropout_rate_a_patched_class_and_a_longer_list():
    def scenario(model):
        class Scale(nn.Module):
            def __call__(self, x):
                return x * 2

        layers, handles = nn.Sequential(nn.Dropout(0.0), Scale()), []
        changes = [
            lambda: handles.append(
                nn.modules.module.register_module_forward_hook(lambda *a: -a[2])
            ),
            lambda: handles[0].remove(),
            lambda: setattr(Scale, "__call__", lambda self, x: x * 3),
            lambda: layers.append(nn.Tanh()),
            lambda: setattr(layers[0], "p", 1.0),
            lambda: None,
        ]
        return lambda x: (layers(model(x)) - 1).square().mean(), lambda i: changes[i]() and None

    compare(scenario, steps=6)


def test_a_tensor_that_is_replaced_needs_no_capture():
    def scenario(model):
        model.mask = torch.ones(3)
        return (
            lambda x: (model(x) * model.mask).square().mean(),
            lambda i: setattr(model, "mask", torch.arange(3.0) * i),
        )

    assert compare(scenario).captures == 1


def test_a_tensor_that_two_places_held_is_replaced_in_one():
    def scenario(model):
        model.mask = torch.ones(3)
        add = functools.partial(torch.add, model.mask)
        return (
            lambda x: add(model(x) * model.mask).square().mean(),
            lambda i: setattr(model, "mask", torch.arange(3.0) * i),
        )

    compare(scenario)


def test_numbers_in_a_scan_and_among_the_arguments_become_inputs():
    model, eager = nn.Linear(3, 3), nn.Linear(3, 3)
    eager.load_state_dict(model.state_dict())

    def loss_of(layer):
        def loss_fn(xs, mix):
            def cell(h, x):
                return (mix * h + (1 - mix) * layer(x)).tanh(), None

            return gradatim.scan(cell, torch.zeros(3), xs)[0].sum() / layer.temperature

        return loss_fn

    step = gradatim.training_step(model, optim.SGD(model.parameters(), 0.1), loss_fn=loss_of(model))
    right = eager_step(eager, optim.SGD(eager.parameters(), 0.1), loss_of(eager))
    for i in range(5):
        model.temperature = eager.temperature = 1 + i / 4
        xs = torch.randn(6, 3)
        assert_close(step(xs, i / 8), right(xs, i / 8))
    assert step.report().compilations == 2


def test_pure_modules_are_followed_though_their_python_does_not_run():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = 0.5

        def forward(self, x):
            return x * self.scale

    def scenario(model):
        blocks = nn.Sequential(Block(), Block(), gradatim.PureModule(Block()), Block())
        gradatim.mark_pure_modules(blocks, ["Block"])
        blocks = copy.deepcopy(blocks)
        scaled = [module for module in blocks.modules() if isinstance(module, Block)]
        return (
            lambda x: blocks(model(x)).square().mean(),
            lambda i: setattr(scaled[-i % 4], "scale", 2.0 + i),
        )

    compare(scenario)
    layers = nn.Sequential(nn.Tanh())
    gradatim.mark_pure_modules(layers, ["Tanh"])
    assert pickle.loads(pickle.dumps(layers))(torch.zeros(())) == 0


def test_what_the_step_never_read_captures_nothing():
    class Trainer:
        def __init__(self, model):
            self.model, self.step, self.losses = model, 0, []
            self.state = {"scale": 2.0, "step": 0}
            self.scale0 = 1.0

        def setting(self, key):
            return self.state[key] * sum(getattr(self, f"scale{i}") for i in range(1))

        def loss(self, x):
            if not self.model.training:
                x = x * np.random.uniform()
            return self.model(x).square().mean() * self.state["scale"] * self.setting("scale")

    model = nn.Linear(3, 3)
    trainer = Trainer(model)
    step = gradatim.training_step(model, optim.Adam(model.parameters()), loss_fn=trainer.loss)
    data = torch.randn(20, 3)
    for i in range(20):
        loss = step(data[np.random.permutation(20)[: random.choice([4, 4])]])
        trainer.losses.append(loss.item())
        trainer.step = trainer.state["step"] = model.step = i
        model.loss = loss
    assert step.captures == 1


def test_what_pytorch_caches_for_the_recorder_captures_nothing():
    """A mask needs an op's signature, whose types are made with `typing_extensions`' patches."""
    operator_schemas._SCHEMA_TO_SIGNATURE_CACHE.clear()
    for clear in typing._cleanups:
        clear()
    twins = Twins(nn.Linear(3, 3), lambda model, x: model(x)[x[:, 0] > 0].sum())
    twins.compare([torch.ones(2, 3)] * 2)
    assert twins.step.captures == 1


def test_subscripting_a_type_captures_nothing():
    def loss(model, x):
        return typing.cast(typing.SupportsAbs[Twins], model(x).sum())

    step = Twins(nn.Linear(3, 3), loss).step
    for _ in range(2):
        step(torch.ones(3))
    assert step.captures == 1


COLLECTIONS = []


def test_what_the_garbage_collector_calls_is_no_part_of_a_step():
    """Finalizers too run wherever an allocation happens to start a collection."""

    def loss(model, x):
        return model(x).mean() / len([[] for _ in range(5 * gc.get_threshold()[0])])

    twins = Twins(nn.Linear(3, 3), loss)
    gc.callbacks.append(lambda phase, _: COLLECTIONS.append(phase))
    try:
        twins.compare([torch.ones(3)] * 3)
    finally:
        gc.callbacks.pop()
    assert twins.step.captures == 1
    assert gc.isenabled()


# ---- Writes from inside a step


def test_a_hidden_state_is_carried_and_what_was_kept_stays():
    def scenario(model):
        cell, state, history = nn.LSTMCell(3, 3).requires_grad_(False), None, []

        def loss_fn(x):
            nonlocal state
            state = cell(model(x), state and tuple(part.detach() for part in state))
            return state[0].square().mean()

        return loss_fn, lambda _: history.append(state), lambda: history

    assert compare(scenario).captures == 2


def test_a_new_list_of_the_same_tensors_settles():
    def scenario(model):
        model.anchors = [torch.ones(3)]

        def loss_fn(x):
            model.anchors = [anchor.to(x.dtype) for anchor in model.anchors]
            return (model(x) * model.anchors[0]).square().mean()

        def between(i):
            if i == 2:
                model.anchors[0] = torch.arange(3.0)

        return loss_fn, between

    assert compare(scenario).captures == 2


def kind_of(x):
    return type(x)


@pytest.mark.parametrize(
    "test",
    [
        lambda x: type(x) is torch.Tensor,
        lambda x: type(x[0]) not in (list, torch.Tensor),
        lambda x: kind_of(x + 1) is type(torch.ones(1).data) is torch.Tensor,
        lambda x: type(x.sum().item()) is float and type(x.argmax().item()) is int,
        lambda x: isinstance(type(x), type) and not isinstance(x, type) and bool(type[int]),
    ],
)
def test_type_gives_the_class_that_it_does_in_eager_mode(test):
    twins = Twins(nn.Linear(3, 3), lambda model, x: model(x).sum() * (1 + test(x)))
    twins.compare(torch.randn(3, 3))
    assert twins.step.captures == 1
    assert "type" not in globals()


def test_a_flag_stays_set():
    def scenario(model):
        model.is_ready = False

        def loss_fn(x):
            if not model.is_ready:
                with torch.no_grad():
                    model.bias.copy_(-x.mean(0))
                model.is_ready = True
            return model(x).square().mean()

        return loss_fn, nothing

    assert compare(scenario).captures == 2


def test_a_buffer_of_a_module_that_is_never_called():
    def scenario(model):
        other, history = nn.Module(), []
        other.register_buffer("mean", torch.zeros(3))

        def loss_fn(x):
            other.mean = 0.5 * other.mean + model(x).detach().mean(0)
            return (model(x) - other.mean).square().mean()

        return loss_fn, lambda _: history.append(other.mean), lambda: history

    assert compare(scenario).captures == 1


@pytest.mark.parametrize("size", [None, 4])
def test_caches_hold_real_tensors(size):
    def scenario(model):
        lower, table = functools.lru_cache(size)(lambda n: torch.ones(n, n).tril().t()), {}

        def loss_fn(x):
            if "ramp" not in table:
                ramp = torch.arange(6.0)
                table["ramp"] = types.SimpleNamespace(
                    whole=ramp, tail=ramp[3:], w=model.weight.detach()[:, 0]
                )
            return (model(x) @ lower(3) * table["ramp"].tail + table["ramp"].w).square().mean()

        return loss_fn, lambda _: table["ramp"].whole.mul_(0.5).clone(), lambda: lower(3)

    assert compare(scenario).captures == 2


@pytest.mark.parametrize(
    "source",
    [
        lambda: lambda: np.random.beta(1, 1),
        lambda: random.random,
        lambda: random.Random(1).random,
        lambda: np.random.default_rng(1).uniform,
        lambda: functools.partial(next, itertools.cycle([0.25, 0.25, 1.0])),
        lambda: (i / 8 for i in itertools.count()).__next__,
    ],
)
def test_each_step_draws_anew(source):
    def scenario(model):
        draw = source()

        def loss_fn(x):
            mix = draw()
            return model(mix * x + (1 - mix) * x.roll(1, 0)).square().mean()

        return loss_fn, nothing, draw

    assert compare(scenario).report().compilations == 2


def test_a_mask_that_numpy_broadcasts():
    def scenario(model):
        def loss_fn(x):
            mask = np.broadcast_to(np.random.rand(3) > 0.5, (4, 3))
            return model(x * torch.tensor(mask)).square().mean()

        return loss_fn, nothing

    assert compare(scenario).report().compilations == 1


def test_a_generator_that_seeds_itself_draws_anew():
    model = nn.ParameterList([torch.ones((), dtype=torch.float64)])
    optimizer = optim.SGD(model.parameters(), lr=0)
    step = gradatim.training_step(
        model, optimizer, loss_fn=lambda: model[0] * random.Random().random()
    )
    assert step() != step()


def test_logs_counters_arrays_and_printing(capsys):
    def scenario(model):
        log, counts, total = [], collections.Counter(), np.zeros(3, np.float32)
        losses = queue.SimpleQueue()
        model.register_forward_hook(lambda module, inputs, y: log.append(y))

        def loss_fn(x):
            counts["calls"] += 1
            total[:] += random.Random(3).random()
            losses.put(x.sum())
            print("called")
            return model(x).square().mean() + torch.from_numpy(np.zeros(1, np.float32)).add_(1)[0]

        return loss_fn, nothing, lambda: (log, counts, total, losses.get())

    with pytest.warns(UserWarning, match=r"runs its Python again .* since it changes") as caught:
        compare(scenario)
    assert len(caught) == 1
    assert capsys.readouterr().out == "called\n" * 10


def test_a_cell_that_changes_python_state_runs_for_every_step():
    def scenario(model):
        def loss_fn(xs):
            steps = 0

            def cell(h, x):
                nonlocal steps
                steps += 1
                return (h + model(x) / steps + np.random.uniform()).tanh(), None

            return gradatim.scan(cell, torch.zeros(3), xs)[0].sum()

        return loss_fn, nothing

    compare(scenario, steps=2)


def test_writes_to_the_containers_among_the_arguments():
    model = nn.Linear(3, 3)

    def loss_fn(batch):
        batch["y"] = model(batch.pop("x"))
        return batch["y"].sum()

    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0), loss_fn=loss_fn)
    for x in torch.randn(2, 3):
        step(batch := {"x": x, "name": 1})
        assert_close(batch, {"y": model(x), "name": 1})
    assert step.captures == 1


def test_a_gradient_through_what_an_earlier_step_kept_is_refused():
    model = nn.Linear(3, 3)

    def loss_fn(x):
        if not hasattr(model, "doubled"):
            model.doubled = model.weight + model.weight
        return (x @ model.doubled).sum()

    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)
    step(torch.ones(3))
    with pytest.raises(gradatim.Error, match="computed beforehand"):
        step(torch.ones(3))
    with pytest.raises(gradatim.Error, match="a training step that has ended"):
        model.doubled.sum().backward()


@pytest.mark.parametrize("fault", [copy.deepcopy, lambda i: torch.ones(2)[i]])
def test_a_step_that_fails_undoes_its_writes(fault):
    model, log, cached = nn.Linear(3, 3), [], functools.cache(lambda: torch.ones(3))
    model.calls, model.h = 0, (h := torch.zeros(3))

    def loss_fn(i):
        model.calls, model.h, model.new = model.calls + 1, model(cached()), random.random()
        log.append(model.h)
        return model.h.sum() * fault(i)

    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)
    state = random.getstate()
    with pytest.raises(gradatim.Error):
        step(torch.tensor([5]))
    assert (model.calls, log, hasattr(model, "new"), random.getstate()) == (0, [], False, state)
    assert model.h is h
    assert type(cached()) is torch.Tensor
    assert sys.getprofile() is None


def test_undoing_a_step_leaves_what_another_thread_added():
    model, work = nn.Linear(1, 1), [1]
    producer = threading.Thread(target=work.append, args=(2,))

    def loss_fn():
        scale = work[0]
        producer.start()
        producer.join()
        return (model.bias * scale).expand(2)

    with pytest.raises(gradatim.Error):
        gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)()
    assert work == [1, 2]


ARRAY = np.zeros(1, np.float32)


def test_a_write_to_an_array_through_a_tensor_is_refused():
    model = nn.ParameterList([torch.ones(())])
    step = gradatim.training_step(
        model,
        optim.SGD(model.parameters(), lr=0.1),
        loss_fn=lambda: (torch.from_numpy(ARRAY).add_(model[0] * 1), model[0] * 1)[1],
    )
    with pytest.raises(gradatim.Error, match="changes a NumPy array"):
        step()


def forked():
    with torch.random.fork_rng(devices=[]):
        return torch.rand(())


def swallowed():
    try:
        return torch.manual_seed(1)
    except gradatim.Error:
        return None


@pytest.mark.parametrize("action", [forked, swallowed, torch.seed])
def test_seeding_inside_a_step_is_refused(action):
    model, state = nn.ParameterList([torch.ones(())]), torch.get_rng_state()
    step = gradatim.training_step(
        model, optim.SGD(model.parameters(), lr=0.1), loss_fn=lambda: (action(), model[0] * 1)[1]
    )
    with pytest.raises(gradatim.Error, match="seeding, saving or restoring a generator"):
        step()
    assert torch.get_rng_state().equal(state)


def test_a_file_is_refused_for_what_it_cannot_repeat(tmp_path):
    model = nn.Linear(1, 1)
    model.forward = lambda x: model.bias.sum() * x * np.random.uniform()
    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1))
    step(torch.ones(()))
    for write in (
        lambda: step.save(tmp_path / "file"),
        lambda: gradatim.export(model, torch.ones(())),
    ):
        with pytest.raises(gradatim.Error, match=r"random generator .* in every call"):
            write()


def test_a_file_has_the_shape_whose_call_only_set_a_flag(tmp_path):
    model = nn.Linear(1, 1)

    def loss_fn(x):
        model.was_called = True
        return model(x).sum()

    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0), loss_fn=loss_fn)
    losses = [step(torch.ones(rows, 1)).item() for rows in (2, 3)]
    step.save(tmp_path / "file")
    loaded = gradatim.load(tmp_path / "file")
    assert [loaded(torch.ones(rows, 1)) for rows in (2, 3)] == losses


def test_a_file_carries_a_hidden_state(tmp_path):
    model = nn.Linear(1, 1)
    model.h = torch.zeros(1)

    def loss_fn(x):
        model.h = model(x + model.h).detach()
        return model(model.h).sum()

    step = gradatim.training_step(model, optim.SGD(model.parameters(), lr=0.1), loss_fn=loss_fn)
    step(torch.ones(1))
    step.save(tmp_path / "file")
    loaded = gradatim.load(tmp_path / "file")
    assert [loaded([2.0]) for _ in range(3)] == [step(torch.tensor([2.0])).item() for _ in range(3)]


def test_threads_that_capture_one_model_leave_it_as_it_was():
    model, both_inside = nn.Linear(4, 4), threading.Barrier(2)
    attributes = dict(vars(model))

    def work():
        def loss_fn(x):
            both_inside.wait(60)
            return model(x).sum()

        gradatim.training_step(model, optim.SGD(model.parameters(), 0), loss_fn=loss_fn)(
            torch.ones(4)
        )

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for done in [pool.submit(work), pool.submit(work)]:
            done.result()
    assert vars(model).keys() == attributes.keys()
    # Otherwise Dynamo would compile nothing from now on.
    assert not is_in_torch_dispatch_mode()


def test_undoing_a_capture_leaves_pytorchs_table_of_operators():
    """Its dispatcher borrows those objects, and crashed when one had been dropped."""
    torch.library.define("undone::twice", "(Tensor x) -> Tensor")
    torch.library.impl("undone::twice", "CompositeImplicitAutograd", lambda x: 2 * x)
    model = nn.Linear(3, 1)
    step = gradatim.training_step(
        model, optim.SGD(model.parameters()), loss_fn=lambda x: torch.ops.undone.twice(model(x))
    )
    step.evaluate(torch.ones(3))
    assert "twice" in vars(vars(torch.ops)["undone"])
