"""What eager training does and a compiled step cannot is an error, and never left out."""

import contextlib
import copy

import gradatim
import pytest
import torch
from torch import nn, optim
from torch.nn.modules import module as modules
from torch.testing import assert_close


def ignore(*_):
    return None


def sgd_step(model, loss_fn=None):
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    loss_fn = loss_fn or (lambda x: model(x).square().sum())
    return gradatim.training_step(model, optimizer, loss_fn=loss_fn), optimizer


@contextlib.contextmanager
def refused(model, message):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(gradatim.Error, match=message):
        yield
    assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "register",
    [
        lambda model: model.register_full_backward_hook(ignore),
        lambda model: model.register_full_backward_pre_hook(ignore),
        lambda *_: modules.register_module_full_backward_hook(ignore),
        lambda *_: modules.register_module_full_backward_pre_hook(ignore),
        lambda *_: torch.autograd.graph.saved_tensors_hooks(torch.round, torch.clone),
    ],
)
def test_a_hook_is_refused_for_as_long_as_it_is_there(register):
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    step, _ = sgd_step(model)
    step(x)
    with register(model[0]), refused(model, "hook"):
        step(x)
    step(x)


def test_hooks_on_saved_tensors_inside_the_loss():
    model, x = nn.Linear(2, 2), torch.ones(2)

    def loss_fn(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.round, torch.clone):
            return model(x).sum()

    with refused(model, "hooks on saved tensors"):
        sgd_step(model, loss_fn)[0](x)


def test_a_hook_in_a_pure_module_whose_python_need_not_run():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2)) for _ in range(5)))
    for block in list(model):
        gradatim.mark_pure_modules(block, ["Sequential"])
    with model[4][0].register_full_backward_hook(ignore), refused(model, "backward hook"):
        sgd_step(model)[0](torch.ones(2))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_does_not_train_without_gradients(mode):
    model = nn.Linear(2, 2)
    step, _ = sgd_step(model)
    step(torch.ones(2))
    with refused(model, "no_grad"), mode():
        step(torch.ones(2))


def step_on(*views):
    model = nn.ParameterList(views)
    return model, sgd_step(model, lambda: sum(x.square().sum() for x in model))[0]


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x.t()),
        lambda x: (x.t(), x.t()),
        lambda x: (x[:, 1:], x[2]),
        lambda x: (x, x[1]),
        lambda x: (x[0].expand(2, 4),),
        lambda x: (x, torch.from_numpy(x.numpy()[:, ::2])),
    ],
)
def test_weights_that_share_memory_are_refused(views):
    model, step = step_on(*views(torch.ones(4, 4)))
    with refused(model, "shares? (its )?memory"):
        step()


def test_weights_that_only_interleave_are_trained():
    whole = torch.ones(4, 4)
    step_on(whole[:, :1], whole[:, 1:])[1]()
    assert_close(whole, torch.full((4, 4), 0.8))


def test_a_file_is_refused_for_a_view_of_a_weight(tmp_path):
    model = nn.Linear(2, 2)
    column = model.weight.detach()[:, 0]
    step, _ = sgd_step(model, lambda: model(column).sum())
    step()
    with pytest.raises(gradatim.Error, match="share memory"):
        step.save(tmp_path / "file")


def test_a_parameter_that_is_listed_twice_is_refused():
    model = nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="duplicate"):
        optimizer = optim.SGD([model.weight, model.weight], lr=0.1)
    with refused(model, "twice"):
        gradatim.training_step(model, optimizer, loss_fn=model.weight.sum)()
