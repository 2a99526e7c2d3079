"""Adds to a wheel the licences of the conda packages whose code it will hold.

The argument is the wheel, before auditwheel copies the libraries in and rewrites its RECORD.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

COMPILED_IN = {"cli11", "fmt", "libhwy", "nanobind", "nlohmann_json", "xxhash"}


def linked_libraries(wheel: zipfile.ZipFile) -> set[str]:
    """Those of this environment that the wheel's programs load, as paths within it."""
    programs = [name for name in wheel.namelist() if name.endswith((".so", "/trial-analyze"))]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [wheel.extract(name, scratch) for name in programs]
        listing = subprocess.run(["ldd", *paths], check=True, capture_output=True, text=True)
    found = (Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", listing.stdout))
    return {str(path.relative_to(sys.prefix)) for path in found if path.is_relative_to(sys.prefix)}


def add_licenses(wheel: zipfile.ZipFile) -> None:
    [record] = (Path(name) for name in wheel.namelist() if name.endswith(".dist-info/RECORD"))
    libraries = linked_libraries(wheel)
    for entry in sorted(Path(sys.prefix, "conda-meta").glob("*.json")):
        package = json.loads(entry.read_text())
        if package["name"] not in COMPILED_IN and libraries.isdisjoint(package["files"]):
            continue
        if "GCC-exception" in package["license"]:
            continue  # The compiler's run-time libraries ask for no notice.
        source = Path(package["extracted_package_dir"], "info/licenses")
        texts = sorted(path for path in source.rglob("*") if path.is_file())
        if not texts:
            sys.exit(f"{source} has no licence of {package['name']}; delete .env and try again")
        for text in texts:
            wheel.write(
                text, record.parent / "licenses" / package["name"] / text.relative_to(source)
            )


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1], "a") as archive:
        add_licenses(archive)
