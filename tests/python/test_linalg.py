"""Linear algebra against eager PyTorch. OpInfo has the small shapes of each function."""

import re

import gradatim
import pytest
import torch
from torch import linalg, nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def positive_definite(x):
    return x @ x.mT / x.shape[-1] + torch.eye(x.shape[-1], dtype=x.dtype)


def step_of(function, leaves, **options):
    """It gives the loss and the function's results, and takes the gradients from the leaves."""
    model = nn.ParameterList(x.detach().clone() for x in leaves)

    def loss_fn():
        results = function(*model)
        return sum(x.sin().sum() for x in results if x.is_floating_point()), results

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    return gradatim.training_step(model, optimizer, loss_fn=loss_fn, **options), model, loss_fn


def assert_matches(function, *leaves, tolerance=1e-7, **options):
    step, model, loss_fn = step_of(function, leaves, **options)
    loss, expected = loss_fn()
    gradients = torch.autograd.grad(loss, list(model), materialize_grads=True)
    results = step()[1]
    found = [before - after.detach() for before, after in zip(leaves, model, strict=True)]
    assert_close((results, found), (expected, gradients), rtol=tolerance, atol=tolerance)
    return step


@pytest.mark.parametrize("n", [37, 70])
def test_by_blocks(n):
    def function(a, b):
        factor = linalg.cholesky(positive_definite(a))
        return [torch.cholesky_solve(b, factor), linalg.solve(a, b), *linalg.slogdet(a)]

    assert_matches(function, randn(2, n, n), randn(n, 3))


@pytest.mark.parametrize("shape", [(40, 18), (18, 40)])
def test_lu_has_the_pivots_of_lapack(shape):
    def function(a):
        packed, pivots = linalg.lu_factor(a)
        return [packed, pivots, *torch.lu_unpack(packed, pivots)]

    assert_matches(function, randn(*shape))


def test_the_other_triangle_is_not_read():
    def function(a, b):
        upper = torch.where(torch.ones(3, 3).triu().bool(), positive_definite(a), torch.nan)
        return [
            linalg.cholesky(upper, upper=True),
            linalg.solve_triangular(upper, b, upper=True, left=False),
        ]

    assert_matches(function, randn(3, 3), randn(2, 4, 3))


def test_qr_and_the_exponential():
    def function(a, done):
        return [*linalg.qr(a), *linalg.qr(done), linalg.matrix_exp(3 * a[:3])]

    assert_matches(function, randn(4, 3), randn(3, 3).triu())


def test_a_multivariate_normal():
    def function(a, mean, x):
        normal = torch.distributions.MultivariateNormal(
            mean, positive_definite(a), validate_args=False
        )
        return [normal.log_prob(x), normal.entropy(), normal.precision_matrix]

    assert_matches(function, randn(3, 3), randn(3), randn(5, 3))


def test_bf16_leaves_them_in_f32():
    def function(a, b):
        return [linalg.solve(a, b), linalg.inv(a)]

    a = positive_definite(torch.randn(20, 20))
    assert_matches(function, a, torch.randn(20, 2), tolerance=1e-5, precision="bf16")


SINGULAR = torch.tensor([[[2.0, 1], [1, 2]], [[1, 2], [2, 4]]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.cholesky, "cholesky got a matrix that is not positive definite"),
        (linalg.inv, "inv got a matrix that is singular"),
        (lambda a: linalg.solve(a, a), "solve got a matrix that is singular"),
        (lambda a: linalg.inv_ex(a, check_errors=True)[0], "inv got a matrix that is singular"),
    ],
)
def test_a_failure_changes_nothing(function, message):
    with pytest.raises(linalg.LinAlgError):
        function(SINGULAR)
    step, model, _ = step_of(lambda a: [function(a)], [SINGULAR])
    with pytest.raises(gradatim.Error, match=message) as raised:
        step()
    assert raised.value.code == "check_failed"
    assert torch.equal(model[0], SINGULAR)


def test_what_eager_mode_lets_pass():
    def function(a):
        codes = [linalg.cholesky_ex(a).info, linalg.inv_ex(a).info, linalg.solve_ex(a, a).info]
        return [*codes, linalg.det(a), linalg.slogdet(a.detach()).sign]

    assert_matches(function, SINGULAR, tolerance=1e-5)


def test_a_step_file_keeps_a_factorization_by_blocks(tmp_path):
    class Factor(nn.Module):
        def forward(self, a):
            return linalg.cholesky(a)

    a = positive_definite(randn(70, 70))
    gradatim.export(Factor(), (a,)).save(tmp_path / "factor.gstep")
    loaded = gradatim.load(tmp_path / "factor.gstep")
    assert_close(torch.from_numpy(loaded(a.numpy())), linalg.cholesky(a))


def by_cholesky(s, b):
    factor = linalg.cholesky(s)
    return torch.cholesky_solve(b, factor), 2 * factor.diagonal(0, -2, -1).log().sum(-1)


@pytest.mark.parametrize(
    ("solver", "states", "observed", "batch"),
    [
        (lambda s, b: (linalg.solve(s, b), torch.logdet(s)), 12, 12, ()),
        (lambda s, b: (linalg.inv(s) @ b, linalg.det(s).log()), 2, 2, ()),
        (by_cholesky, 5, 3, (4,)),
    ],
)
def test_a_kalman_filter_is_a_native_loop(solver, states, observed, batch):
    ys = randn(9, *batch, observed, 1)

    def function(a, h, noise):
        def cell(state, y):
            mean, covariance = a @ state[0], a @ state[1] @ a.mT + torch.eye(states)
            error, cross = y - h @ mean, h @ covariance
            s = cross @ h.mT + torch.diag(noise.exp())
            solved, log_det = solver(s, torch.cat([cross, error], -1))
            gain = solved[..., :-1].mT
            loss = (error * solved[..., -1:]).sum((-2, -1)) + log_det
            return (mean + gain @ error, covariance - gain @ cross), loss

        start = a.new_zeros(*batch, states, 1), a.new_zeros(*batch, states, states)
        return [gradatim.scan(cell, start, ys)[1]]

    leaves = randn(states, states) / states, randn(observed, states), randn(observed)
    plan = assert_matches(function, *leaves).ir("plan")
    assert re.findall(r"(native loop|scan) of 9 steps", plan) == ["native loop"] * 2
