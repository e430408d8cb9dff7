"""Five steps, and five more in a fresh C process, are ten steps: with dropout and BatchNorm."""

import os
import subprocess

import numpy as np
import pytest
import step_files


def losses(*command, **environment):
    output = subprocess.check_output(command, text=True, env=os.environ | environment)
    return [float.fromhex(line) for line in output.split()]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    return folder, losses("resume_live", folder)


def test_it_goes_on_bit_for_bit(live, tmp_path):
    folder, expected = live
    assert losses("resume_loaded", folder / "5.gstep", tmp_path / "10.gstep") == expected[5:]
    assert (tmp_path / "10.gstep").read_bytes() == (folder / "10.gstep").read_bytes()
    assert step_files.state(tmp_path / "10.gstep")["norm.num_batches_tracked"] == 10


@pytest.mark.parametrize(("target", "isa"), [("avx2", "AVX2"), ("portable", "SSE41")])
def test_with_fewer_vector_instructions_it_agrees_to_rounding(live, tmp_path, target, isa):
    folder, expected = live
    limits = {"GRADATIM_TARGET": target, "ONEDNN_MAX_CPU_ISA": isa, "OMP_NUM_THREADS": "1"}
    actual = losses("resume_loaded", folder / "5.gstep", tmp_path / "10.gstep", **limits)
    np.testing.assert_allclose(actual, expected[5:], rtol=1e-5)
    state = step_files.state(tmp_path / "10.gstep")
    for name, value in step_files.state(folder / "10.gstep").items():
        if value.dtype.kind == "i":
            assert state[name] == value
        np.testing.assert_allclose(state[name], value, atol=2e-6, rtol=1e-5, err_msg=name)
