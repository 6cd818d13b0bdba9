import os

import numpy as np
import pytest


@pytest.fixture(params=range(int(os.environ.get("ODDWATCH_SEEDS", "1"))))
def rng(request):
    return np.random.default_rng(request.param)
