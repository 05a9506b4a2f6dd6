"""The agent's connections to the server."""

from contextlib import closing
from types import SimpleNamespace

from httpcore._sync import http11

from app.protocol import HEARTBEAT_S, Report
from tests.agent.stand_in import TOKEN, StandIn
from workers.agent.client import Client


def test_heartbeats_share_one_connection(monkeypatch):
    with closing(StandIn()) as server:
        client = Client(server.url, TOKEN, None)
        for beat in range(3):
            monkeypatch.setattr(
                http11, "time", SimpleNamespace(monotonic=lambda n=beat: n * HEARTBEAT_S)
            )
            client.report(Report("boot"))
        assert server.connections == 1
