import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference fixtures and sample data, which is not part of the repository."""
    folder = Path(os.environ.get("POINTSMITH_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no fixtures in {folder}: set POINTSMITH_SHARED")
    return folder
