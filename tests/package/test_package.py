"""An outside project uses the installed package, and h5py alone reads what it saved."""

import json
import textwrap
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (registers the zstd filter)
import numpy as np
import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SHAPE = (3, 301, 499)


@pytest.fixture(scope="module")
def work(run, tmp_path_factory):
    work = tmp_path_factory.mktemp("package")
    run(ROOT / "dev", "install", "prefix", cwd=work)
    run(
        "cmake",
        "-S",
        HERE,
        "-B",
        work / "build",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={work / 'prefix'}",
    )
    run("cmake", "--build", work / "build")
    return work


@pytest.fixture(scope="module")
def attempt(run, work):
    assert "exploding_tensor passed" in run(work / "build/every_dtype", work / "dtypes").stdout
    return work / "dtypes/worker_0/attempt_000000"


def pattern(dtype):
    dtype = np.dtype(dtype)
    raw = np.arange(np.prod(SHAPE) * dtype.itemsize) % (2 if dtype.kind == "b" else 60)
    return raw.astype(np.uint8).view(dtype).reshape(SHAPE)


def read(attempt, name):
    for path in attempt.glob("values_*.h5"):
        with h5py.File(path) as file:
            if name in file:
                return file[name][()], dict(file[name].attrs)
    raise KeyError(name)


def test_the_readmes_loop_runs_against_the_installed_package(run, work):
    loop = (ROOT / "README.md").read_text().split("```cpp\n")[1].split("```")[0].split("\n\n")[1]
    assert textwrap.indent(loop, "  ") in (HERE / "train.cpp").read_text()
    run(work / "build/train", cwd=work)
    assert "40 TRAIN steps" in run(work / "prefix/bin/trial-analyze", work / "runs/mnist").stdout


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float32", "float16", "bool", "complex64", "complex128"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)],
)
def test_h5py_reads_each_dtype_as_numpys_own(attempt, dtype):
    np.testing.assert_array_equal(read(attempt, f"0/all%2F{dtype}")[0], pattern(dtype), strict=True)


def test_h5py_reads_bfloat16_as_numbers_and_float8_as_labelled_bytes(attempt):
    widened = (pattern("uint16").astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(read(attempt, "0/all%2Fbfloat16")[0].astype(np.float32), widened)
    values, attributes = read(attempt, "0/all%2Ffloat8_e4m3fn")
    np.testing.assert_array_equal(values, pattern("uint8"))
    assert attributes == {"dtype": b"float8_e4m3fn"}


def test_h5py_reads_the_statistics_as_the_format_page_says(attempt):
    with h5py.File(attempt / "stats_000000.h5") as file:
        catalog = [json.loads(line) for line in file["catalog"][()].tobytes().splitlines()]
        numbers = {
            line["tensor"]["name"]: line["tensor"]["number"] for line in catalog if "tensor" in line
        }
        records, index, shapes = file["records"][()], file["index"][()], file["shapes"][()]
        [step] = file["steps"][()]
    assert catalog[0] == {"tensortap": {"version": 3}}
    assert (step["global_step"], step["mode"], step["complete"]) == (0, 1, 1)

    record = records[index[numbers["all/int16"]]]
    values = pattern("int16").astype(float)
    assert tuple(shapes[record["shape"] :][: record["rank"]]) == SHAPE
    assert (record["count"], record["min"], record["max"]) == (
        values.size,
        values.min(),
        values.max(),
    )
    assert (record["sum"], record["deviation"]) == pytest.approx((values.sum(), values.std()))
    assert records[index[numbers["scalar/third"]]]["element"].view(np.float64) == 1 / 3
