"""Install an environment.yml with py-rattler, on a machine without micromamba, mamba or conda."""

import argparse
import asyncio
import subprocess
from pathlib import Path

import rattler
import yaml


async def install(file: Path, prefix: Path, platform: str | None, no_deps: bool) -> None:
    dependencies = yaml.safe_load(file.read_text())["dependencies"]
    # The strict syntax has no room for conda's name=version=build.
    specs = [
        rattler.MatchSpec(line, strict=False) for line in dependencies if isinstance(line, str)
    ]
    host = rattler.VirtualPackage.detect()
    platforms = [platform, "noarch"] if platform else None
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=platforms, virtual_packages=host
    )
    if no_deps:
        records = [record for record in records if any(spec.matches(record) for spec in specs)]
    await rattler.install(records, prefix, execute_link_scripts=True)
    for section in dependencies:
        if isinstance(section, dict):
            subprocess.check_call([prefix / "bin/python", "-m", "pip", "install", *section["pip"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--platform", help="default: the host's")
    parser.add_argument("--no-deps", action="store_true", help="install only the file's packages")
    args = parser.parse_args()
    asyncio.run(install(args.file, args.prefix, args.platform, args.no_deps))


if __name__ == "__main__":
    main()
