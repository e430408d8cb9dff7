"""What eager training does and a compiled step cannot is an error, and never left out."""

import contextlib
import copy
import types

import gradatim
import pytest
import torch
from torch import distributed, nn, optim
from torch.autograd.graph import get_gradient_edge
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers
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


@contextlib.contextmanager
def replaced_step(optimizer):
    optimizer.step = types.MethodType(ignore, optimizer)
    optim.lr_scheduler.StepLR(optimizer, 1)
    yield
    del optimizer.step


@pytest.mark.parametrize(
    "register",
    [
        lambda model, _: model.register_full_backward_hook(ignore),
        lambda model, _: model.register_full_backward_pre_hook(ignore),
        lambda *_: modules.register_module_full_backward_hook(ignore),
        lambda *_: modules.register_module_full_backward_pre_hook(ignore),
        lambda model, _: model.weight.register_hook(ignore),
        lambda model, _: model.bias.register_post_accumulate_grad_hook(ignore),
        lambda model, _: get_gradient_edge(model.bias).node.register_hook(ignore),
        lambda _, optimizer: optimizer.register_step_pre_hook(ignore),
        lambda *_: optimizers.register_optimizer_step_pre_hook(ignore),
        lambda *_: optimizers.register_optimizer_step_post_hook(ignore),
        lambda _, optimizer: replaced_step(optimizer),
        lambda *_: torch.autograd.graph.saved_tensors_hooks(torch.round, torch.clone),
    ],
)
def test_a_hook_is_refused_for_as_long_as_it_is_there(register):
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    step, optimizer = sgd_step(model)
    step(x)
    with register(model[0], optimizer), refused(model, "hook|step method"):
        step(x)
    step(x)


def test_hooks_that_the_optimizer_does_not_lead_to():
    model, other, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2)
    with other.bias.register_hook(ignore), refused(model, "backward hook"):
        sgd_step(model, lambda x: other(model(x)).sum())[0](x)

    accumulator = get_gradient_edge(model.weight).node
    with accumulator.register_hook(ignore), refused(model, "accumulator"):
        sgd_step(model)[0](x)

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


def test_distributed_data_parallel_is_refused(tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = nn.Linear(2, 2)
        parallel = nn.parallel.DistributedDataParallel(model)
        for step, _ in (sgd_step(parallel), sgd_step(model, lambda x: parallel(x).sum())):
            with refused(model, "all-reduce"):
                step(torch.ones(2))
    finally:
        distributed.destroy_process_group()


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
