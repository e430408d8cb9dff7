"""A capture for a new shape shares earlier guards only if it can use no other Python state."""

import contextvars
import random
import threading
import types

import gradatim
import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close
from twins import Twins

pytestmark = pytest.mark.filterwarnings(
    "ignore:this step runs its Python again", "ignore:this step keeps recompiling"
)

# By the third of these a capture keeps to a trail. Any longer batch makes another choice.
SHORT = [2, 3, 4, 5]
LONG = 6


def rows(count):
    return torch.linspace(-1, 1, 3 * count).view(count, 3)


def distinct_guards(step):
    return len({replay.guards for replay in step._training._replays._replays})


def rate_of(option):
    return option.rate


def rate_in(holder):
    return holder[0][0].rate


# ---- Ways to choose between two options by a shape. Each gives a function of a bool.

CHOICES = []


def choice(function):
    CHOICES.append(function)
    return function


@choice
def argument(options):
    return lambda is_long: rate_of(options[is_long])


@choice
def result(options):
    def pick(is_long):
        return options[is_long]

    return lambda is_long: pick(is_long).rate


@choice
def inside_new_containers(options):
    return lambda is_long: rate_in([(options[is_long],)])


@choice
def inside_a_new_object(options):
    class Box:
        def rate(self):
            return self.option.rate

    def choose(is_long):
        box = Box()
        box.option = options[is_long]
        return box.rate()

    return choose


@choice
def in_a_new_closure(options):
    def choose(is_long):
        option = options[is_long]
        return (lambda read: read())(lambda: option.rate)

    return choose


@choice
def other_function(options):
    short, long = options
    readers = lambda: short.rate, lambda: long.rate
    return lambda is_long: readers[is_long]()


@choice
def number_as_key(options):
    table = dict(enumerate(options))

    def look_up(key):
        return table[key].rate

    return lambda is_long: look_up(int(is_long))


@choice
def number_in_a_name(options):
    both = types.SimpleNamespace(option0=options[0], option1=options[1])

    def look_up(i):
        return getattr(both, f"option{i}").rate

    return lambda is_long: look_up(int(is_long))


@choice
def text_as_name(options):
    both = types.SimpleNamespace(short=options[0], long=options[1])

    def look_up(name):
        return getattr(both, name).rate

    return lambda is_long: look_up("long" if is_long else "short")


def through(place):
    def scenario(options):
        def read():
            return place.option.rate

        def choose(is_long):
            place.option = options[is_long]
            try:
                return read()
            finally:
                place.option = None

        place.option = None
        return choose

    scenario.__name__ = f"stored_for_a_while_in_{type(place).__name__}"
    return scenario


choice(through(types.SimpleNamespace()))
choice(through(threading.local()))


@choice
def context_variable(options):
    current = contextvars.ContextVar("current")

    def read():
        return current.get().rate

    def choose(is_long):
        token = current.set(options[is_long])
        rate = read()
        current.reset(token)
        return rate

    return choose


@pytest.mark.parametrize("scenario", CHOICES)
def test_state_that_only_a_new_shape_reads_is_guarded(scenario):
    options = [types.SimpleNamespace(rate=2.0), types.SimpleNamespace(rate=2.0)]
    choose = scenario(options)
    twins = Twins(nn.Linear(3, 1), lambda model, x: model(x).square().mean() * choose(len(x) > 5))
    twins.compare(map(rows, SHORT))
    assert distinct_guards(twins.step) == (4 if "number" in scenario.__name__ else 1)
    twins.compare([rows(LONG)])
    options[1].rate = 3.0
    twins.compare([rows(LONG)])
    options[0].rate = 4.0
    twins.compare(map(rows, SHORT[::-1]))


def test_later_shapes_share_guards_that_notice_a_change_to_any_layer():
    def loss(model, x):
        return nn.MSELoss()(model(x), x)

    twins = Twins(nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), nn.ELU()) for _ in "abc")), loss)
    twins.compare(map(rows, SHORT))
    assert (twins.step.captures, distinct_guards(twins.step)) == (4, 1)
    for model in (twins.model, twins.eager):
        model[1][1].alpha = 5.0
    twins.compare([rows(SHORT[-1])])
    assert twins.step.captures == 5


def test_a_write_that_only_a_new_shape_makes_is_made_once_in_each_call():
    def loss(model, x):
        if len(x) >= LONG:
            model.long_calls += 1
        return model(x).square().mean() * model.long_calls

    model = nn.Linear(3, 1)
    model.long_calls = 1
    Twins(model, loss).compare(map(rows, [*SHORT, LONG, LONG, SHORT[-1]]))
    assert model.long_calls == 3


def test_a_capture_that_starts_again_has_undone_its_writes():
    def scale(x):
        return x * 2

    def loss(model, x):
        model.depth += 1
        y = scale(model(x)) if len(x) >= LONG else model(x)
        model.depth -= 1
        return y.square().mean()

    model = nn.Linear(3, 1)
    model.depth = 0
    Twins(model, loss).compare(map(rows, [*SHORT, LONG]))
    assert model.depth == 0


def test_a_tensor_may_be_replaced_between_new_shapes():
    model = nn.Linear(3, 1)
    model.offset = torch.zeros(1)
    twins = Twins(model, lambda model, x: (model(x) + model.offset).square().mean())
    for count in [*SHORT, LONG, LONG + 1, LONG, SHORT[-1]]:
        twins.compare([rows(count)])
        if count >= SHORT[-1]:
            model.offset, twins.eager.offset = (torch.tensor([float(count)]) for _ in "ab")


def test_the_type_of_a_parameter_that_a_new_shape_leaves_out_is_guarded():
    def loss(model, x):
        scale = model.gain.sum() if x.shape[0] < LONG else model.gain.shape[0]
        return model(x).square().mean() * scale

    model = nn.Linear(3, 1)
    model.gain = nn.Parameter(torch.ones(2), requires_grad=False)
    twins = Twins(model, loss)
    twins.compare(map(rows, [*SHORT, LONG]))
    for one in (model, twins.eager):
        one.gain.data = torch.ones(4)
    twins.compare([rows(LONG)])


def test_draws_between_steps_are_not_undone():
    def loss(x):
        return model(x).square().mean() * (random.random() if len(x) >= LONG else 1)

    model = nn.Linear(3, 1)
    step = gradatim.training_step(model, optim.SGD(model.parameters(), 0), loss_fn=loss)
    results = []
    for call in (step, loss):
        random.seed(0)
        results.append([(call(rows(count)).item(), random.random()) for count in [*SHORT, LONG]])
    assert_close(*results)


class PerRow(optim.Optimizer):
    def __init__(self, parameters, count):
        super().__init__(parameters, {})
        self.count = count

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(0.01 * parameter.grad / self.count)


@pytest.mark.filterwarnings("ignore:.*PyTorch")
@pytest.mark.parametrize("make", [PerRow, optim.SGD, optim.Adam])
def test_an_update_sees_what_the_forward_pass_wrote_from_its_shape(make):
    def train(compiles):
        torch.manual_seed(0)
        model, number = nn.Linear(3, 1), torch.ones(())
        optimizer = make(model.parameters(), number)

        def loss(x):
            number.fill_(len(x) / 100)
            return model(x).square().sum()

        def eager(x):
            optimizer.zero_grad()
            loss(x).backward()
            optimizer.step()

        step = gradatim.training_step(model, optimizer, loss_fn=loss) if compiles else eager
        for count in (2, 9, 4, 2):
            step(rows(count))
        return model.state_dict()

    assert_close(train(True), train(False))
