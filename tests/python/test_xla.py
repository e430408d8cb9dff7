"""Steps on four of XLA's CPU devices: through gradatim_xla, and through the trainer's runner."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import gradatim_xla
import jax
import numpy as np
import pytest
import step_files

# Before any test of this process starts XLA.
jax.config.update("jax_num_cpu_devices", 4)
FOUR_DEVICES = os.environ | {
    "GRADATIM_PYTHON": sys.executable,
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
}
ROWS = np.arange(16, dtype=np.float32).reshape(8, 2)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    subprocess.run(["xla_steps", "export", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def loaded(exported):
    return gradatim_xla.load(exported)


@pytest.fixture
def step(loaded):
    loaded.write_state("total", ROWS)
    return loaded


def parts(array):
    """The shape of a device's part, and how many different parts there are."""
    (shape,) = {shard.data.shape for shard in array.addressable_shards}
    return shape, len({str(shard.index) for shard in array.addressable_shards})


def test_a_tiny_llama_follows_the_native_losses():
    command = ["trainer_test", "--gtest_filter=OnXlaDevices.*", "--gtest_brief=1"]
    env = FOUR_DEVICES | {"GRADATIM_TEST_XLA": "1"}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    assert "[  PASSED  ] 6 tests" in done.stdout


def test_a_nested_spec_splits_its_array_four_ways(step):
    (doubled,) = step.run_on_devices("nested", ROWS)
    for array, whole in [(doubled, 2 * ROWS), (step.state_on_devices("total"), ROWS)]:
        by_device = {shard.device: shard.data for shard in array.addressable_shards}
        np.testing.assert_array_equal([by_device[d] for d in step.devices], np.split(whole, 4))


def test_marks_inside_bodies_split_weights_and_their_gradients(step, exported):
    expected = {
        "pure": (4, 4),
        "checkpointed": (4, 4),
        "scanned": (4, 4),
        "stacked": (3, 4, 4),
        "module.linear.weight": (2, 8),
        "layers.1.linear.weight": (2, 8),
    }
    x = np.sin(np.arange(32, dtype=np.float32)).reshape(4, 8)
    native = step_files.Step(exported / "step.gstep").run("slopes", x)
    slopes = step.run_on_devices("slopes", x)
    for (name, shape), slope, ours in zip(expected.items(), slopes, native, strict=True):
        assert parts(step.state_on_devices(name)) == parts(slope) == (shape, 4), name
        assert np.abs(ours).max() > 0.01
        np.testing.assert_allclose(slope, ours, atol=1e-4 * np.abs(ours).max(), err_msg=name)


def test_state_is_donated_and_stays_split(step):
    def addresses(array):
        return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]

    step.run("add", ROWS)
    before = step.state_on_devices("total")
    places, copy = addresses(before), step.read_state("total")
    assert step.run("add", ROWS) == [3 * ROWS.sum()]
    after = step.state_on_devices("total")
    assert before.is_deleted()
    assert addresses(after) == places
    assert parts(after) == ((2, 2), 4)
    np.testing.assert_array_equal(copy, 2 * ROWS)


@pytest.mark.parametrize(
    ("entry", "argument", "message"),
    [
        ("add", ROWS + np.inf, 'check failed: x is "not" finite, in café\\\n  at '),
        ("add", ROWS + 90, "check failed: x is large\n  at "),
        ("pick", np.array([[0, 8]]), "an index is out of range for an axis of extent 8, at "),
    ],
)
def test_a_failed_check_gives_its_text_and_keeps_the_state(step, entry, argument, message):
    count = step.read_state("wide")
    with pytest.raises(gradatim_xla.CheckError, match=re.escape(message)):
        step.run(entry, argument)
    assert step.read_state("wide") == count
    np.testing.assert_array_equal(step.read_state("total"), ROWS)
    np.testing.assert_array_equal(step.run("pick", np.array([[7, 2]]))[0], [[14, 5]])


def test_types_are_kept_whatever_jax_is_set_to(step):
    with jax.enable_x64(False):
        step.write_state("wide", np.int64(2**40))
        step.run("add", ROWS)
        assert step.read_state("wide") == 2**40 + 1
        assert not jax.config.jax_enable_x64
    half = step.read_state("half")
    assert (half.dtype, half.tolist()) == (jax.numpy.bfloat16, [0, 1, 2, 3])
    assert {"half", "total", "wide"} < set(step.state_names)


def test_bad_calls_name_their_cause(step):
    for call, message in [
        (lambda: step.run("sub", ROWS), "no entry point 'sub'; it has add, nested, pick, slopes"),
        (
            lambda: step.run("add", np.zeros((8, 2))),
            r"arguments \(f64\[8,2\]\).*\n  \(f32\[8,2\]\)",
        ),
        (lambda: step.read_state("sum"), "no state called 'sum'"),
        (lambda: step.write_state("wide", 1.5), r"'wide' is i64\[\], and cannot be given f64\[\]"),
    ]:
        with pytest.raises(gradatim_xla.Error, match=message):
            call()


@pytest.mark.parametrize(
    ("name", "replacement", "message"),
    [
        ("step.gstep", None, "cannot load .*step.gstep"),
        ("step.gstep", "step.0.mlir", "cannot load .*not a zip file"),
        ("step.0.mlir", None, "cannot read .*step.0.mlir.*gradatim export device=xla"),
        ("step.0.mlir", "step.2.mlir", "step.0.mlir is not the module of 'add'"),
    ],
)
def test_bad_files_name_their_cause(exported, tmp_path, name, replacement, message):
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / name).unlink()
    if replacement:
        shutil.copy(folder / replacement, folder / name)
    with pytest.raises(gradatim_xla.Error, match=message):
        gradatim_xla.load(folder)


def test_inspect_prints_the_same_modules(exported):
    graphs = step_files.manifest(exported / "step.gstep")["graphs"]
    last = str(len(graphs) - 1)
    command = ["gradatim", "inspect", exported / "step.gstep", "--ir", "stablehlo", "--graph", last]
    text = subprocess.check_output(command, text=True)
    assert text == (exported / f"step.{last}.mlir").read_text()
    assert "sdy.sharding" in text


@contextmanager
def runner(folder, **env):
    """A program that uses XlaRunner, in a process group of its own, as a shell would start it."""
    with subprocess.Popen(
        ["xla_steps", "run", folder],
        cwd=folder,
        env=FOUR_DEVICES | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        yield process


def child_of(process):
    assert process.stdout.readline() == "4 cpu devices\n"
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def ask(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


def test_the_child_outlives_ctrl_c_but_not_its_parent(tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('the current folder was searched')")
    with runner(tmp_path) as process:
        child = child_of(process)
        assert os.getpgid(child) != process.pid
        os.killpg(process.pid, signal.SIGINT)
        os.kill(child, signal.SIGTERM)
        assert [ask(process), ask(process)] == ["16\n", "32\n"]
        process.kill()
        # The child holds stderr open for as long as it lives.
        process.communicate(timeout=60)
        assert process.returncode == -signal.SIGKILL


def test_the_death_of_the_child_is_an_error(tmp_path):
    with runner(tmp_path) as process:
        os.kill(child_of(process), signal.SIGKILL)
        assert re.match("the process that runs XLA is lost: .* signal 9", ask(process))
        assert process.wait() == 1


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GRADATIM_PYTHON": "./absent"}, "needs a Python that has JAX, but cannot run ./absent"),
        (
            {"GRADATIM_PYTHON": "false"},
            "needs a Python that has JAX, but false ended with status 1",
        ),
        ({"PYTHONPATH": "broken"}, "No module named .jax.*pip install jax.*GRADATIM_PYTHON"),
        ({"XLA_FLAGS": ""}, r"the step's mesh has 4 devices, but JAX finds 1 \(cpu\)"),
        ({"JAX_PLATFORMS": "absent"}, "XLA failed: RuntimeError: .*absent"),
    ],
)
def test_what_is_missing_is_named(tmp_path, env, message):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/sitecustomize.py").write_text(
        "import sys\nsys.path[:] = [path for path in sys.path if 'site-packages' not in path]"
    )
    with runner(tmp_path, **env) as process:
        assert re.search(message, process.stdout.read())
        assert process.wait() == 1
    assert [path.name for path in tmp_path.iterdir()] == ["broken"]
