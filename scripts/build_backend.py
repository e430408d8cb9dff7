"""scikit-build-core, in the environment that `make` uses unless the caller has set one up."""

import os
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build


def enter_environment() -> None:
    root = Path(__file__).parents[1]
    if "CMAKE_PREFIX_PATH" in os.environ:
        # pip clones into a new folder each time, which would otherwise defeat ccache.
        os.environ.setdefault("CCACHE_BASEDIR", str(root))
        return
    listing = subprocess.check_output([root / "scripts/with-env", "env", "-0"])
    os.environb.update(entry.partition(b"=")[::2] for entry in listing.split(b"\0") if entry)


def get_requires_for_build_wheel(config_settings: Any = None) -> Any:
    # Its CMake and Ninja then need not be fetched a second time.
    enter_environment()
    return build.get_requires_for_build_wheel(config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> Any:
    enter_environment()
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)


build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
