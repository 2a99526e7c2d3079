"""Installs micromamba from conda-forge into a prefix, on a machine with no conda of any kind."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1])))
