"""Launching kernels: threads, forks, failures and the cache."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import evo_nas
from evo_nas.kernels.cpu import parallel, simd


def last_worker_allocates(worker, workers, size, lengths):
    lengths[worker] = len(simd.scratch(size if worker + 1 == workers else 1))


@pytest.fixture
def lengths(two_threads):
    parallel.follow_torch_threads()
    return np.zeros(torch.get_num_threads(), np.int64)


def test_a_worker_that_runs_out_of_memory_is_noticed(lengths):
    with pytest.raises(MemoryError):
        parallel.Kernel(last_worker_allocates)(2**50, lengths)


def test_first_calls_may_come_at_once_and_then_fix_the_types(lengths):
    kernel = parallel.Kernel(last_worker_allocates)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kernel, [1] * 4, [lengths] * 4))
    assert (lengths == simd.LANES).all()
    with pytest.raises(TypeError):
        kernel(1, lengths.astype(np.int8))


def test_a_data_loader_may_run_kernels_in_its_workers(lengths):
    kernel = parallel.Kernel(last_worker_allocates)
    kernel(1, lengths)

    def collate(sizes):
        parallel.follow_torch_threads()
        kernel(sizes[0], lengths)
        return int(lengths[0])

    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    assert [*torch.utils.data.DataLoader([3], collate_fn=collate, **options)] == [3 * simd.LANES]


def test_an_upgrade_that_changes_only_a_helper_leaves_no_stale_kernel():
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(evo_nas.__file__).parent, "evo_nas", ignore=skipped)
    program = (
        "import numpy as np; from evo_nas.kernels.cpu.terms import table_row\n"
        "array = np.zeros(1, np.float32)\n"
        "print(table_row(0, array, array, array)[1] - array.ctypes.data)"
    )
    environment = os.environ | {"PYTHONPATH": "."}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"0"
    with Path("evo_nas/kernels/cpu/simd.py").open("a") as file:
        file.write("address = helper(lambda array, index: array.ctypes.data + np.uintp(7))\n")
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"7"


def test_the_kernels_keep_to_the_threads_that_torch_was_given():
    program = (
        "import torch, numba; torch.set_num_threads(1)\n"
        "from evo_nas.kernels.packed import PackedBatch; PackedBatch(16)\n"
        "print(torch.get_num_threads(), numba.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "1"]


def test_precompiling_leaves_the_default_space_nothing_to_compile_or_load():
    program = (
        "from evo_nas.kernels import precompile; from evo_nas.kernels.cpu import parallel\n"
        "from evo_nas import api; precompile.precompile(); del parallel.Kernel._compile\n"
        "api.search(settings={'trainer.max_epochs': 1, 'trainer.limit_train_batches': 4, "
        "'ga.scoring_images': 8, 'ga.finalists': 0})"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
