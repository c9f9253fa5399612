"""betahat in the places where programs run: other processors, shared and unwritable caches, forked workers."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

PRODUCTS = """
import numpy as np
from betahat.linalg import vectors
from betahat.linalg.gram import cross_products

columns = np.random.default_rng(0).integers(-(2**30), 2**30, (5, 1001))
found = cross_products(list(columns.astype(float)), 1001, None)
exact = columns.astype(object) @ columns.astype(object).T
assert (np.vectorize(int, "O")(found.high) + np.vectorize(int, "O")(found.low) == exact).all()
print(vectors.LANES)
"""
SMALL = """
import numpy as np
from betahat.linalg import columns, kernel_cache

kernel_cache._announce = lambda: print("compiled")
assert columns.transposed(np.arange(4.0).reshape(2, 2)).tolist() == [[0, 2], [1, 3]]
"""
FORKED = """
import multiprocessing
import numpy as np
import polars as pl
import betahat as bh
from betahat.sources import forks

forks._PATIENCE = 0.2
y, x = np.random.default_rng(0).normal(size=(2, 200_000))
numbers = {"y": y, "x": x}
labels, gaps = numbers | {"x": np.where(x > 0, "a", "b")}, pl.DataFrame({"y": y, "x": [None, *x[1:]]})
jobs = [("y ~ x", numbers), ("y ~ x", labels), ("y ~ x", gaps), ("body_mass_g ~ sex", bh.example_path())]
expected = [bh.ols(*job).sigma for job in jobs]

def work(k):
    try:
        return bh.ols(*jobs[k]).sigma == expected[k]
    except bh.BetahatError as error:
        return k > 0 and "spawn" in str(error)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(work, range(len(jobs))).get(120))
"""
FORKED_BEFORE_IMPORT = """
import multiprocessing
import polars as pl

pl.LazyFrame({"a": [2, 1] * 1000}).sort("a").collect()

def work():
    import betahat as bh
    from betahat.sources import forks

    forks._PATIENCE = 0.2
    try:
        return bh.ols("body_mass_g ~ sex", bh.example_path()).nobs == 333
    except bh.BetahatError as error:
        return "spawn" in str(error)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(120))
"""
EDITED = """
import pathlib, callee, caller

pathlib.Path(callee.__file__).write_text(pathlib.Path(callee.__file__).read_text().replace("return 1", "return 22"))
print(caller.outer())
"""


def start(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.split()


def test_processes_fill_a_cold_cache_together_and_later_ones_use_it(tmp_path):
    together = [start(SMALL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert ["compiled"] in list(map(finish, together))
    assert "compiled" not in finish(start(SMALL, NUMBA_CACHE_DIR=str(tmp_path)))
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".nbc"}


def test_a_callee_that_is_replaced_after_import_leaves_no_stale_code(tmp_path):
    head = "from betahat.linalg.jit import kernel, subroutine\n"
    (tmp_path / "callee.py").write_text(head + "@subroutine\ndef inner(): return 1")
    (tmp_path / "caller.py").write_text(head + "from callee import inner\n@kernel()\ndef outer(): return inner()")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + EDITED
    assert [finish(start(script)) for _ in range(2)] == [["1"], ["22"]]


def test_a_damaged_cache_file_is_compiled_again_and_mended(tmp_path):
    finish(start(SMALL, NUMBA_CACHE_DIR=str(tmp_path)))
    (file,) = tmp_path.glob("*/*.nbc")
    whole = file.read_bytes()
    flipped = bytearray(whole)
    flipped[np.random.default_rng(0).integers(len(whole))] ^= 4
    for damaged in (flipped, whole[: len(whole) // 2]):
        file.write_bytes(damaged)
        assert finish(start(SMALL, NUMBA_CACHE_DIR=str(tmp_path))) == ["compiled"]
    assert finish(start(SMALL, NUMBA_CACHE_DIR=str(tmp_path))) == []


def test_kernels_run_under_a_numba_whose_cache_has_changed(tmp_path):
    changed = "from numba.core.caching import CompileResultCacheImpl as C; C.reduce = C.rebuild = None"
    finish(start(SMALL, NUMBA_CACHE_DIR=str(tmp_path)))
    assert finish(start(changed + SMALL, NUMBA_CACHE_DIR=str(tmp_path))) == ["compiled"]


def test_a_constant_or_a_callee_in_another_module_is_part_of_the_key(tmp_path):
    head = "from betahat.linalg.jit import kernel, subroutine\n"
    (tmp_path / "caller.py").write_text(
        head + "import callee\nfrom constant import A\n@kernel()\ndef outer(): return A + callee.inner()"
    )
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import caller; print(caller.outer())"
    for constant, returned in ((1, 10), (200, 10), (200, 3000)):
        (tmp_path / "constant.py").write_text(f"A = {constant}")
        (tmp_path / "callee.py").write_text(head + f"@subroutine\ndef inner(): return {returned}")
        assert finish(start(script)) == [str(constant + returned)]


def test_text_hashes_alike_in_every_process():
    script = "import polars as pl; print(*pl.DataFrame({'g': ['a', 'b' * 99]}).hash_rows(0))"
    assert finish(start(script, PYTHONHASHSEED="1")) == finish(start(script, POLARS_MAX_THREADS="1"))


def test_kernels_run_where_no_folder_is_writable(tmp_path):
    (file := tmp_path / "file").touch()  # nobody, not even root, can make a folder under a file
    only_there = "from numba.core.caching import CacheImpl; del CacheImpl._locator_classes[1:]"
    process = start(only_there + SMALL, NUMBA_CACHE_DIR=str(file / "cache"))
    assert finish(process) == []  # with no cache to miss, nothing is announced


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the features are those of x86")
@pytest.mark.parametrize(("features", "lanes"), [("+avx512f,-avx", "8"), ("-avx", "4")])
def test_both_layouts_are_exact_and_in_bounds_even_without_fused_multiply_add(features, lanes):
    process = start(PRODUCTS, NUMBA_BOUNDSCHECK="1", NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features)
    assert finish(process)[-1] == lanes


@pytest.mark.skipif(sys.platform != "linux", reason="fork is usual only on Linux")
def test_a_forked_worker_fits_or_refuses_but_never_hangs():
    assert finish(start(FORKED, BETAHAT_THREADS="2")) == ["[True,", "True,", "True,", "True]"]
    assert finish(start(FORKED_BEFORE_IMPORT)) == ["True"]
