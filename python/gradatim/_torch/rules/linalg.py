"""Factorizations, solvers and determinants.

Most rules are for the `_ex` forms, which report a failure in `info`. PyTorch's other functions
call those, and then `_linalg_check_errors`.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.table import positions, rule, widened
from gradatim._torch.types import Declined, Type


def flipped(x: Tensor, flip: bool = True) -> Tensor:
    order = list(range(x.rank))
    return _C.permute(x, [*order[:-2], order[-1], order[-2]]) if flip else x


def block(x: Tensor, rows: int, columns: int) -> Tensor:
    return _C.slice(_C.slice(x, -2, 0, rows, 1), -1, 0, columns, 1)


def failure_of(function: str) -> str:
    fault = "not positive definite" if "cholesky" in function else "singular"
    return f"{function} got a matrix that is {fault}; add a little to its diagonal"


def info_of(fails: Tensor, function: str, checks: bool) -> Tensor:
    """LAPACK's code: the first diagonal element that `fails`, counted from 1, or else 0."""
    if checks:
        _C.check(~fails, failure_of(function))
    count = fails.shape[-1]
    if count == 0:
        return _C.full(fails.shape[:-1], 0, _C.DType.i64)
    left = _C.amax(where(fails, count - _C.arange(count), 0), [-1])
    return where(left > 0, count + 1 - left, 0)


def zero_pivots(packed: Tensor) -> Tensor:
    return _C.eq(_C.matrix_diagonal(packed), 0)


@rule("eye")
def eye(out: Type, *_: Any, **__: Any) -> Tensor:
    return _C.identity_like(_C.full(out.shape, 0, out.dtype))


@rule("diagonal")
def diagonal(out: Type, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """As a slice. PyTorch's decomposition would index, which a scan's native loop cannot."""
    last = [dim1 % x.rank, dim2 % x.rank]
    x = _C.permute(x, [axis for axis in range(x.rank) if axis not in last] + last)
    axis = -1 if offset > 0 else -2
    return _C.matrix_diagonal(_C.slice(x, axis, min(abs(offset), x.shape[axis]), x.shape[axis], 1))


# ---- Triangular systems


@rule("linalg_solve_triangular")
def solve_triangular(
    out: Type, a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    a, b = (flipped(widened(x, out), not left) for x in (a, b))
    return flipped(_C.solve_triangular(a, b, upper == left, unitriangular), not left)


@rule("triangular_solve")
def triangular_solve(
    out: Type,
    b: Tensor,
    a: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    return _C.solve_triangular(flipped(a, transpose), b, upper != transpose, unitriangular), a


# ---- Cholesky


@rule("linalg_cholesky_ex")
def cholesky_ex(
    out: Type, a: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    factor = _C.cholesky(flipped(widened(a, out), upper))
    fails = ~(_C.matrix_diagonal(factor) > 0)
    return flipped(factor, upper), info_of(fails, "linalg.cholesky", check_errors)


@rule("cholesky")
def cholesky(out: Type, a: Tensor, upper: bool = False) -> Tensor:
    return cholesky_ex(out, a, upper=upper, check_errors=True)[0]


@functools.cache
def unread_triangle_gets_gradient() -> bool:
    """From `cholesky_solve`. It does in PyTorch 2.10, and not in 2.16."""

    def probe() -> bool:
        factor = torch.eye(2, dtype=torch.float32, requires_grad=True)
        torch.cholesky_solve(torch.ones_like(factor), factor).sum().backward()
        return factor.grad is not None and bool(factor.grad[0, 1])

    # A new thread has none of the capture's modes.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(probe).result()


@rule("cholesky_solve")
def cholesky_solve(out: Type, b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = flipped(widened(factor, out), upper)
    if not unread_triangle_gets_gradient():
        lower = _C.matrix_triangle(lower, False, False)
    return _C.cholesky_solve(lower, widened(b, out))


@rule("cholesky_inverse")
def cholesky_inverse(out: Type, factor: Tensor, upper: bool = False) -> Tensor:
    _C.check(~zero_pivots(factor), "cholesky_inverse got a factor with a zero on its diagonal")
    lower = flipped(widened(factor, out), upper)
    return _C.cholesky_solve(lower, _C.identity_like(lower))


# ---- LU. PyTorch counts pivots from 1.


def factor_lu(out: Type, a: Tensor, pivot: bool) -> tuple[Tensor, Tensor, Tensor]:
    if not pivot:
        raise Declined("an LU factorization without pivoting")
    return _C.lu(widened(a, out))


def places_of(pivots: Tensor, rows: int) -> Tensor:
    _C.check(
        (pivots >= 1) & (pivots <= rows), f"pivots must be from 1 to {rows}, as lu_factor's are"
    )
    return _C.places_from_pivots(_C.astype(pivots, _C.DType.i64) - 1, rows)


def permutation_matrix(places: Tensor) -> Tensor:
    return _C.eq(_C.reshape(places, [*places.shape, 1]), _C.arange(places.shape[-1]))


def triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = packed.shape[-2:]
    lower = block(packed, rows, min(rows, columns))
    upper = block(packed, min(rows, columns), columns)
    return (
        _C.matrix_triangle(lower, False, True) + _C.identity_like(lower),
        _C.matrix_triangle(upper, True, False),
    )


@rule("linalg_lu_factor_ex")
def lu_factor_ex(
    out: Type, a: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    packed, pivots, _ = factor_lu(out, a, pivot)
    return packed, pivots + 1, info_of(zero_pivots(packed), "linalg.lu_factor", check_errors)


@rule("linalg_lu")
def lu(out: Type, a: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    packed, _, places = factor_lu(out, a, pivot)
    return permutation_matrix(places), *triangles(packed)


@rule("lu_unpack")
def lu_unpack(
    out: Type, packed: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    nothing = _C.full([0], 0, out.dtype)
    order = permutation_matrix(places_of(pivots, packed.shape[-2])) if unpack_pivots else nothing
    return order, *(triangles(packed) if unpack_data else (nothing, nothing))


@rule("linalg_lu_solve")
def lu_solve(
    out: Type,
    packed: Tensor,
    pivots: Tensor,
    b: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
) -> Tensor:
    places = places_of(pivots, packed.shape[-2])
    return flipped(_C.lu_solve(packed, places, flipped(b, not left), adjoint == left), not left)


@rule("_linalg_solve_ex")
def solve_ex(
    out: Type, a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    matrix, b = _C.Factored(widened(a, out)), widened(b, out)
    if b.rank == 1 or b.shape == a.shape[:-1]:
        b = _C.reshape(b, [*b.shape, 1])
    x = flipped(matrix.solve(flipped(b, not left), not left), not left)
    info = info_of(zero_pivots(matrix.packed), "linalg.solve", check_errors)
    return x, matrix.packed, matrix.pivots + 1, info


@rule("linalg_inv_ex")
def inv_ex(out: Type, a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    matrix = _C.Factored(widened(a, out))
    return matrix.inverse(), info_of(zero_pivots(matrix.packed), "linalg.inv", check_errors)


@rule("_linalg_det")
def det(out: Type, a: Tensor) -> tuple[Tensor, ...]:
    matrix = _C.Factored(widened(a, out))
    return matrix.determinant(), matrix.packed, matrix.pivots + 1


@rule("_linalg_slogdet")
def slogdet(out: Type, a: Tensor) -> tuple[Tensor, ...]:
    matrix = _C.Factored(widened(a, out))
    return *matrix.log_determinant(), matrix.packed, matrix.pivots + 1


# ---- These two have no closed form here: their gradients are those of their steps.

# Each column is recorded, and keeps a matrix for the gradient.
MOST_REFLECTIONS = 64
TAYLOR_TERMS = 14
MOST_SQUARINGS = 24


@rule("linalg_qr")
def qr(out: Type, a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder reflections, with LAPACK's signs."""
    *batch, rows, columns = a.shape
    if min(rows, columns) > MOST_REFLECTIONS:
        raise Declined(f"a QR factorization with more than {MOST_REFLECTIONS} rows and columns")
    r, i = widened(a, out), positions([rows, 1], 0)
    reflections = []
    for k in range(min(rows, columns)):
        column = where(i >= k, _C.slice(r, -1, k, k + 1, 1), 0)
        head = _C.slice(column, -2, k, k + 1, 1)
        is_zero = _C.all(_C.eq(column, 0), [-2])
        length = _C.sqrt(where(is_zero, 1, _C.sum(column * column, [-2])))
        v = where(_C.eq(i, k), head + where(head < 0, -length, length), column)
        scaled = v * (2 / _C.sum(v * v, [-2]))
        # LAPACK leaves alone a column that is done. Reflecting it and negating its row does the
        # same, and has the right gradient.
        negates = _C.eq(i, k) & _C.all(_C.eq(column, 0) | _C.eq(i, k), [-2])
        r = r - scaled * _C.sum(v * r, [-2])
        r = where(negates, -r, r)
        reflections.append((v, scaled, negates))

    kept = rows if mode == "complete" else min(rows, columns)
    r = _C.matrix_triangle(block(r, kept, columns), True, False)
    if mode == "r":
        return _C.full([0], 0, out.dtype), r
    q = _C.identity_like(_C.full([*batch, rows, kept], 0, r.dtype))
    for v, scaled, negates in reversed(reflections):
        q = where(negates, -q, q)
        q = q - scaled * _C.sum(v * q, [-2])
    return q, r


@rule("linalg_matrix_exp")
def matrix_exp(out: Type, a: Tensor) -> Tensor:
    """A Taylor series of the matrix halved until its norm is under 1/2, squared as often."""
    if 0 in a.shape:
        return a
    x = _C.astype(a, _C.DType.f64)
    norm = _C.amax(_C.sum(_C.abs(_C.stop_gradient(x)), [-2]), [-1])
    halvings = _C.maximum(_C.ceil(_C.log(norm) / math.log(2)) + 1, 0)
    _C.check(
        ~(halvings > MOST_SQUARINGS) | ~_C.isfinite(norm),
        f"matrix_exp got a matrix whose norm is over 2^{MOST_SQUARINGS - 1}; scale it down",
    )
    x = x * _C.pow(0.5, halvings)
    result = one = _C.identity_like(x)
    for term in range(TAYLOR_TERMS, 0, -1):
        result = one + _C.matmul(x, result) / term
    for done in range(MOST_SQUARINGS):
        result = _C.matmul(result, where(halvings > done, result, one))
    return result
