from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from tests.agent.node import Node
from tests.agent.stand_in import StandIn


@pytest.fixture
def server() -> Iterator[StandIn]:
    with closing(StandIn()) as server:
        yield server


@pytest.fixture
def node(server: StandIn, tmp_path: Path) -> Iterator[Node]:
    with closing(Node(server, tmp_path)) as node:
        yield node
