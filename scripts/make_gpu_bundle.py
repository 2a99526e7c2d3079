"""Makes a folder that runs the GPU tests and benchmarks on a host with no network.

It holds the sources, the wheel unpacked, and the C libraries that the C++ checks build against.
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
WANTED = re.compile(
    r"include/.*\.(h|hpp)|(lib|share)/cmake/(?!hdf5|pcre2|zstd).*|lib/lib(fmt|hdf5|hwy\w*|pcre2-8|xxhash|zstd)\.so.*"
)
FROM_THE_HOST = ("libgcc_s", "libstdc++")
MOST_BYTES = 55_000_000


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def add_libraries(prefix: Path) -> None:
    for record in ENVIRONMENT.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        for name in package["files"] if package["name"] in PACKAGES else ():
            if WANTED.fullmatch(name):
                (prefix / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ENVIRONMENT / name, prefix / name, follow_symlinks=False)
    for needed in re.findall(r"=> (\S+)", output_of("ldd", ENVIRONMENT / "lib/libhdf5.so")):
        path = Path(needed)
        if path.resolve().is_relative_to(ENVIRONMENT) and not path.name.startswith(FROM_THE_HOST):
            copy(path, prefix / "lib" / path.name)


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
    add_libraries(bundle / "libraries")
    copy(ROOT / "scripts/run_gpu_bundle.py", bundle / "run.py")

    size = sum(path.lstat().st_size for path in bundle.rglob("*") if not path.is_dir())
    if size > MOST_BYTES:
        sys.exit(f"the bundle has grown to {size / 1e6:.1f} MB")
    print(
        f"{bundle}: {size / 1e6:.1f} MB. Copy it, links and all, to the GPU host and run: python3 run.py"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
