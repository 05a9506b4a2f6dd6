from contextlib import ExitStack, closing
from datetime import timedelta

import pytest

from app.notifications import task
from tests.notifications.receivers import MailServer, WebServer


class Post:
    """The task, and what it leaves for each user."""

    def __init__(self, cluster):
        self.cluster, self.admin = cluster, cluster.as_user("admin")

    def configure(self, **settings):
        now = self.admin.get("/settings/notifications")
        self.admin.call("PUT", "/settings/notifications", json=now | settings)

    def run(self, after_s=0):
        """Only the clock moves, and no job."""
        self.cluster.clock.now += timedelta(seconds=after_s)
        for thread in task.run(self.cluster.runtime):
            thread.join(30)
            assert not thread.is_alive()

    def advance(self, seconds):
        self.cluster.advance(seconds)
        self.run()

    def take(self, name):
        """The titles that are unread, oldest first, which are then read."""
        user = self.cluster.as_user(name)
        unread = user.items("/notifications", unread=True)
        user.post("/notifications/read")
        return [each["title"] for each in reversed(unread)]


@pytest.fixture
def post(cluster, caplog):
    yield Post(cluster)
    assert [r.message for r in caplog.get_records("call") if r.name.startswith("app.notif")] == []


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(closing(server))


@pytest.fixture
def mail(post, stack):
    server = stack(MailServer())
    post.configure(**server.settings)
    post.admin.patch("/users/owner", email="owner@example.org")
    return server


@pytest.fixture
def web(post, stack):
    server = stack(WebServer())
    post.configure(webhook_hosts=[server.origin])
    return server
