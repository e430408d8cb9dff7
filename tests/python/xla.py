"""Runs StableHLO text on the CPU through jaxlib's private API. It was tested with jaxlib 0.10."""

import jax
import numpy as np
from jax.extend.backend import get_backend
from jaxlib import xla_client

jax.config.update("jax_enable_x64", True)


def compile_text(text):
    """Returns a function from a list of arrays to a list of arrays."""
    backend = get_backend("cpu")
    options = xla_client.CompileOptions()
    options.env_option_overrides = [
        # Otherwise XLA skips a rounding to f16 or bf16 that is followed by a widening.
        ("xla_allow_excess_precision", False),
        # Our oracle knows that a product is rounded, and XLA fuses it with a sum wherever it can.
        ("xla_cpu_max_isa", "AVX"),
    ]
    devices = xla_client.DeviceList(tuple(backend.devices()[:1]))
    executable = backend.compile_and_load(text, devices, options)

    def run(arrays):
        # Copies, since state is donated.
        results = executable.execute([jax.device_put(np.array(array)) for array in arrays])
        return [np.asarray(result) for result in results]

    return run
