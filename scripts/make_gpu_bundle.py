"""Makes a folder that runs the GPU tests and benchmarks on a host with no network.

It holds the sources, the wheel unpacked, and headers. The C++ checks link the wheel's libraries.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(os.environ["CONDA_PREFIX"])
PACKAGES = ("cli11", "fmt", "hdf5", "libhwy", "nlohmann_json", "pcre2", "xxhash", "zstd")
WANTED = re.compile(r"include/.*\.(h|hpp)|share/cmake/.*|lib/cmake/(fmt|hwy)/.*-version\.cmake")
# The packages' own files would name libraries that the bundle does without.
CMAKE_PACKAGES = {
    "fmt": "INTERFACE_COMPILE_DEFINITIONS FMT_HEADER_ONLY",
    "hwy": 'INTERFACE_LINK_LIBRARIES "${CMAKE_CURRENT_LIST_DIR}/../../libhwy.so"',
}
MOST_BYTES = 55_000_000


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def add_headers(prefix: Path) -> None:
    for record in ENVIRONMENT.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        for name in package["files"] if package["name"] in PACKAGES else ():
            if WANTED.fullmatch(name):
                copy(ENVIRONMENT / name, prefix / name)
    for name, properties in CMAKE_PACKAGES.items():
        (prefix / f"lib/cmake/{name}/{name}-config.cmake").write_text(
            f"add_library({name}::{name} INTERFACE IMPORTED)\n"
            f"set_target_properties({name}::{name} PROPERTIES {properties}\n"
            '  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/../../../include")\n'
        )


def main(bundle: Path) -> None:
    if shutil.which("nvcc") is None:
        sys.exit("nvcc is not on the PATH, so the wheel would have no GPU code")
    shutil.rmtree(bundle, ignore_errors=True)
    for name in output_of(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    ).split("\0"):
        if (ROOT / name).is_file():
            copy(ROOT / name, bundle / "source" / name)
    with tempfile.TemporaryDirectory() as scratch:
        output_of("bash", ROOT / "scripts/build_wheel.sh", scratch)
        [wheel] = Path(scratch).iterdir()
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(
                bundle / "python",
                [name for name in archive.namelist() if not name.startswith("tensortap.scripts")],
            )
    add_headers(bundle / "headers")
    copy(ROOT / "scripts/run_gpu_bundle.py", bundle / "run.py")

    size = sum(path.lstat().st_size for path in bundle.rglob("*") if not path.is_dir())
    if size > MOST_BYTES:
        sys.exit(f"the bundle has grown to {size / 1e6:.1f} MB")
    print(f"{bundle}: {size / 1e6:.1f} MB. Copy it to the GPU host and run: python3 run.py")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
