import contextlib

import pytest

from pointsmith import ops


@pytest.fixture(params=[contextlib.nullcontext, ops.plain_definitions], ids=["kernel", "plain"])
def either_path(request):
    with request.param():
        yield
