"""A checkout's package shares a process with the environment's PyTorch, JAX and NumPy."""

import subprocess
import sys
from pathlib import Path

import pytest

BESIDE = Path(__file__).with_name("beside.py")


@pytest.mark.parametrize(
    "order", ["gradatim jax torch numpy", "numpy torch jax gradatim", "jax gradatim"]
)
def test_it_works_in_any_order_of_imports(order, pendulum_step):
    subprocess.run([sys.executable, BESIDE, pendulum_step, *order.split()], check=True)
