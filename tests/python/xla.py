"""Runs StableHLO text on the CPU through jaxlib's private API. It was tested with jaxlib 0.10."""

import os
from unittest import mock

import jax
import numpy as np
from jax.extend.backend import get_backend
from jaxlib import xla_client

jax.config.update("jax_enable_x64", True)
# Our oracle knows that a product is rounded, and XLA fuses it with a sum wherever it can. XLA reads
# its flags once, so it has to see this one before any test runs. Child processes do not get it.
with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_max_isa=AVX"):
    xla_client.CompileOptions()


def compile_text(text):
    """Returns a function from a list of arrays to a list of arrays."""
    backend = get_backend("cpu")
    options = xla_client.CompileOptions()
    # Otherwise XLA skips a rounding to f16 or bf16 that is followed by a widening.
    options.env_option_overrides = [("xla_allow_excess_precision", False)]
    devices = xla_client.DeviceList(tuple(backend.devices()[:1]))
    executable = backend.compile_and_load(text, devices, options)

    def run(arrays):
        # Copies, since state is donated.
        results = executable.execute([jax.device_put(np.array(array)) for array in arrays])
        return [np.asarray(result) for result in results]

    return run
