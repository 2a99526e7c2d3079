"""Runs tensortap's GPU tests and benchmarks, and prints one table. Logs go to logs/ beside it.

It needs CUDA 13, CMake, g++, Python 3.12, pytest and PyTorch, and no network. With no GPU it runs
the CPU cases, and reports the rest as skipped. It exits with 1 if a check fails.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import torch

BUNDLE = Path(__file__).resolve().parent
SOURCE, LOGS = BUNDLE / "source", BUNDLE / "logs"
ON_GPU = torch.cuda.is_available()
DEADLINE = time.monotonic() + 465
Row = tuple[str, str, str, str]


def run(name: str, *command: object, seconds: float = 240) -> str:
    """Returns the verdict. The output is added to logs/<name>.log."""
    variables = {
        "PYTHONPATH": f"{BUNDLE / 'python'}:{SOURCE / 'examples/python'}",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    with (LOGS / f"{name}.log").open("a") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=log,
            stderr=log,
            cwd=SOURCE,
            env=os.environ | variables,
            start_new_session=True,
        )
    try:
        return (
            "passed"
            if process.wait(min(seconds, DEADLINE - time.monotonic())) == 0
            else f"FAILED (logs/{name}.log)"
        )
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return f"FAILED (out of time; logs/{name}.log)"


def python_tests(scratch: Path) -> list[Row]:
    report = scratch / "report.xml"
    verdict = run(
        "pytest",
        sys.executable,
        "-m",
        "pytest",
        "tests/gpu",
        "-p",
        "no:cacheprovider",
        f"--junitxml={report}",
    )
    rows: list[Row] = [] if verdict == "passed" else [("PyTorch hook", "", "", verdict)]
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        tags = {child.tag for child in case}
        result = (
            "FAILED"
            if tags & {"failure", "error"}
            else "skipped"
            if "skipped" in tags
            else "passed"
        )
        rows.append(
            (
                f"PyTorch: {case.attrib['name'].removeprefix('test_').replace('_', ' ')}",
                "",
                "",
                result,
            )
        )
    return rows


def make_prefix(prefix: Path) -> Path:
    """Joins the headers and the wheel's libraries, under the names that CMake looks for."""
    shutil.copytree(BUNDLE / "headers", prefix)
    for library in (BUNDLE / "python/tensortap.libs").iterdir():
        (prefix / "lib" / library.name).symlink_to(library)
        (prefix / "lib" / f"{library.name.rpartition('-')[0]}.so").symlink_to(library)
    return prefix


def cpp_checks(scratch: Path) -> list[Row]:
    build, libraries = scratch / "build", make_prefix(scratch / "prefix")
    prefixes = f"-DCMAKE_PREFIX_PATH={libraries};{torch.utils.cmake_prefix_path}"
    verdict = run(
        "build",
        "cmake",
        "-S",
        SOURCE / "tests/gpu",
        "-B",
        build,
        prefixes,
        f"-DHDF5_ROOT={libraries}",
        "-DHDF5_NO_FIND_PACKAGE_CONFIG_FILE=ON",
        # A linker with a sysroot, such as conda's, does not follow a library's own run path.
        f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,{libraries}/lib",
        "-DTORCH_CUDA_ARCH_LIST=9.0",  # Unused, but PyTorch's package would ask a GPU for it.
        "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
    )
    if verdict == "passed":
        verdict = run(
            "build",
            "cmake",
            "--build",
            build,
            "--target",
            "gpu_check",
            "-j",
            os.cpu_count(),
            seconds=330,
        )
    rows: list[Row] = [("C++: build against this PyTorch", "", "", verdict)]
    if verdict != "passed":
        return rows
    program = build / "gpu_check"
    for check, meaning in (
        ("kernels", "Stats and copies against the CPU's"),
        ("adapter", "adapter against plain copies"),
    ):
        verdict = run(check, program, check, scratch / check)
        rows.append((f"C++: {meaning} [{'cuda' if ON_GPU else 'cpu'}]", "", "", verdict))
        if not ON_GPU:
            rows.append((f"C++: {meaning} [cuda]", "", "", "skipped"))
    for tool in ("memcheck", "racecheck", "synccheck"):
        verdict = "skipped"
        if ON_GPU and shutil.which("compute-sanitizer"):
            verdict = run(
                tool,
                "compute-sanitizer",
                "--tool",
                tool,
                "--error-exitcode",
                1,
                "--kernel-name",
                "kns=tensortap",
                program,
                "kernels",
                scratch / tool,
                seconds=50,
            )
        rows.append((f"compute-sanitizer: {tool}", "", "", verdict))
    return rows


def benchmarks() -> list[Row]:
    verdict = run("benchmarks", sys.executable, SOURCE / "benchmarks/gpu.py")
    lines = (line.split("\t") for line in (LOGS / "benchmarks.log").read_text().splitlines())
    rows = [(cells[0], cells[1], cells[2], cells[3]) for cells in lines if len(cells) == 4]
    return rows if verdict == "passed" else [*rows, ("benchmarks", "", "", verdict)]


def main() -> int:
    start = time.monotonic()
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir()
    rows = benchmarks()  # First and alone, so that nothing disturbs the timing.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(python_tests, Path(scratch)),
            pool.submit(cpp_checks, Path(scratch)),
        ]
        rows = [("what", "figure", "target", "result"), *jobs[0].result(), *jobs[1].result(), *rows]

    device = torch.cuda.get_device_name() if ON_GPU else "no GPU"
    print(f"{device}, PyTorch {torch.__version__}, {time.monotonic() - start:.0f} s\n")
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
    return int(any(row[3].startswith("FAILED") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
