"""Sharded steps under a real mpirun. The program is tests/mpi/host.cpp."""

import json
import os
import subprocess

import numpy as np
import pytest

MIB = 1 << 20
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def launch(function, ranks=None, **environment):
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)] if ranks else []
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.run(
        [*launcher, "mpi_host", function],
        env=inherited | AS_ROOT | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def reports(function, ranks=None):
    run = launch(function, ranks)
    assert run.returncode == 0, run.stderr
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(lines) == (ranks or 1)
    return lines


@pytest.fixture(scope="module")
def alone():
    """It fails if MPI gets loaded."""
    return reports("alone")[0]


@pytest.mark.parametrize("ranks", [None, 2, 3])
def test_ranks_train_as_one_process_and_share_the_cores(alone, ranks):
    for report in reports("world", ranks):
        np.testing.assert_allclose(report["numbers"], alone["numbers"], rtol=1e-5)
        assert report["threads"] == max(alone["threads"] // (ranks or 1), 1)


def test_a_hosts_communicator_is_used_and_its_mpi_left_running(alone):
    for report in reports("own", 3):
        np.testing.assert_allclose(report["numbers"], alone["numbers"], rtol=1e-5)


def test_no_rank_ever_holds_the_whole_model():
    for report in reports("memory", 4):
        assert 64 * MIB < report["predicted"] <= 100 * MIB
        assert abs(report["measured"] - report["predicted"]) < 64 * MIB


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("dies", "signal 9"),
        ("leaves", "rank 1 has ended, while others are starting a step"),
        ("stalls", "rank 0 has waited 1 s for the others, while starting a step"),
        ("stalls_at_the_end", "rank 0 has waited 1 s for the others, while ending"),
    ],
)
def test_one_ranks_mishap_ends_the_job(mishap, message):
    run = launch(mishap, 2)
    assert run.returncode != 0
    assert message in run.stderr


def test_a_missing_library_is_explained(tmp_path):
    run = launch("world", GRADATIM_MPI_LIBRARY=str(tmp_path / "libmpi.so"))
    assert run.returncode == 1
    assert "sharding needs Open MPI" in run.stderr
