from functools import cache

import pytest

from tests.pages.visitors import Visitor


@pytest.fixture
def visitor(cluster):
    """Signs a user in, by name."""
    return cache(lambda name: Visitor(cluster, name))
