"""Cases for `limits.py` in which the site already holds as much as it may, and is asked for more.

Where that much would take minutes to make through the API, it is written to the tables.
"""

import re
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from math import inf
from unittest.mock import patch

from sqlalchemy import String, cast, literal, select, true

from app.files import bundles, folders, orders
from app.identity.models import SignInTry
from app.jobs import output
from app.jobs.models import attempts, jobs
from app.protocol import Report
from app.server import served
from app.site import setup
from app.web.feed import Watcher, feed_of
from tests.guards.excess import MIB, refusal_in, sending
from tests.pages.visitors import Visitor
from tests.support.in_process import client_of
from tests.support.real_nodes import MACHINE, RealNodes
from tests.support.rest import Rest
from workers.agent.supervised.spool import Spool

_real_nodes = cache(RealNodes)


def one_too_many(route, most, make, first=lambda cluster: None, user="admin"):
    def case(cluster):
        first(cluster)
        for number in range(most):
            cluster.as_user(user).call(*route.split(), json=make(number))
        return sending(route, lambda: make(most), user)(cluster)

    return case


def allow_a_webhook(cluster):
    """No worker runs here, so nothing is sent."""
    hosts = {"webhook_hosts": ["https://hooks.invalid"]}
    cluster.as_user("admin").call("PUT", "/settings/notifications", json=hosts)


def allow_mail(cluster):
    """Nor is this sent."""
    admin, server = cluster.as_user("admin"), {"smtp_host": "mail.invalid"}
    admin.call("PUT", "/settings/notifications", json=server | {"sender": "a@mail.invalid"})
    admin.patch("/users/admin", email="b@mail.invalid")


def add_labs(cluster):
    for number in range(6):
        cluster.as_user("admin").post("/accounts", name=f"lab{number}")


def one_more_request_today(cluster):
    teammate, asked = cluster.as_user("teammate"), {"account": "other"}
    for _ in range(20):
        teammate.post(f"/join-requests/{teammate.post('/join-requests', **asked)['id']}/withdraw")
    return sending("POST /join-requests", lambda: asked, "teammate")(cluster)


def one_more_password(count, name, address):
    def case(cluster):
        with cluster.database.write() as tx:
            for _ in range(count):
                tx.add(SignInTry(user_name=name, address=address, at=tx.now))
        return sending("POST /sign-in", lambda: {"name": f"a{count}", "password": "a"})(cluster)

    return case


def one_more_upload(cluster):
    with cluster.database.write() as tx:
        user_id = setup.caller_named(tx, "owner").id
        for _ in range(5000):
            bundles.add(tx, "upload", user_id, "a")
    return sending("POST /files/uploads", lambda: {"name": "a", "size_bytes": 1}, "owner")(cluster)


def one_more_transfer(cluster):
    cluster.local.send(Report("boot", machine=replace(MACHINE, serves_files=True)))
    with cluster.database.write() as tx:
        place, _ = folders.place_of(tx, setup.caller_named(tx, "admin"), "a", 60)
        for _ in range(16):
            orders.place(tx, orders.new_key(), place, "read", "a")
    return sending("GET /files/content", params={"path": "a"})(cluster)


def one_more_wait(cluster):
    """The others have their places in the feed, and no sockets."""
    feed, token = feed_of(cluster.app.state.context), cluster.as_user("owner").token

    async def crowded(*request):
        with ExitStack() as stack, patch("resource.getrlimit", lambda _: (1 << 20, 1 << 20)):
            for number in range(10_000):
                stack.enter_context(feed.watching(Watcher(-number, token, inf)))
            await served(cluster.app)(*request)

    send = Rest(client_of(crowded), token).send
    return lambda: refusal_in(send("GET", "/events", params={"timeout_s": 0}))


@cache
def _on_two_nodes(cluster):
    return _real_nodes(cluster).start(nodes=2)


def from_a_job(steps_before=0, **step):
    def case(cluster):
        start = partial(
            _on_two_nodes(cluster).step, "PUT", nodes=["r2"], command="a", environment={}
        )
        for number in range(steps_before):
            start(key=str(number)).raise_for_status()
        return lambda: refusal_in(start(**step))

    return case


def _nearly_full(path):
    """Of zeros that take no room."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(256 * MIB - 1)
    return path


def more_output(cluster):
    nodes, browser = _real_nodes(cluster), Visitor(cluster, "owner")
    running = nodes.start(node_list="r1")
    path = _nearly_full(cluster.runtime.blobs.root / output.key_of(running.attempt_id))

    def attempt():
        for offset in range(256 * MIB - 1, 260 * MIB, MIB):
            assert nodes.first.upload(running.attempt_id, offset, b"a" * MIB).closed
        assert path.stat().st_size == 256 * MIB
        return re.search(r"The output is capped\.[^.]*", browser.read(running.path))[0]

    return attempt


def more_output_on_a_node(cluster):
    spool = Spool(path := _nearly_full(cluster.settings.data_dir / "spool"))
    spool.append(b"")  # which tells it the file's size

    def attempt():
        for _ in range(4096):
            spool.append(b"a" * (64 << 10))
        spool.close()
        assert path.stat().st_size == 256 * MIB
        return spool.loss

    return attempt


def results_of_an_array(cluster):
    _real_nodes(cluster)
    asked = {"partition": "real", "node_list": "r2", "stage": True, "array": "1-6"}
    array = cluster.as_user("owner").submit(**asked)["id"]
    cluster.schedule()
    with cluster.database.write() as tx:
        tasks = select(jobs).join(attempts, attempts.c.id == jobs.c.attempt_id)
        for task in tx.run(tasks.where(jobs.c.submission_id == array)).all():
            whole = {"attempt_id": task.attempt_id, "file_count": 20_000, "complete": True}
            bundles.add(tx, "results", task.user_id, "a", job_id=task.id, **whole)
    return sending(f"GET /jobs/{array}/results", user="owner")(cluster)


@cache
def _finish_many_jobs(cluster):
    """One runs, and half a million rows are copied from its own."""
    running = _real_nodes(cluster).start(node_list="r1")
    running.report("exited", exit_code=0, after_s=1)
    ids = select(literal(10**9).label("id")).cte(recursive=True)
    ids = ids.union_all(select(ids.c.id + 1).where(ids.c.id < 10**9 + 500_000))
    own = {"id": ids.c.id, "label": cast(ids.c.id, String)}
    copies = select(*(own.get(each.name, each) for each in jobs.c)).join_from(jobs, ids, true())
    with cluster.database.write() as tx:
        tx.run(jobs.insert().from_select(jobs.c, copies.where(jobs.c.id == running.job["id"])))


def among_many_jobs(route, body=None, **options):
    def case(cluster):
        _finish_many_jobs(cluster)
        return sending(route, lambda: body, "committee", **options)(cluster)

    return case
