"""The agent's real errands, run in this process against the real routes."""

import io
import json
import threading
import zipfile
from functools import partial

from app import protocol
from app.files import settings
from app.files.schemas import FilesSpec
from app.identity.caller import OPERATOR
from app.protocol import AttemptFact, FileOrders, FileWatch
from tests.support.in_process import deliver_wakeups
from tests.support.real_nodes import RealNodes
from workers.agent.files import errands
from workers.agent.files.errands import Errand


def configure(cluster, **fields):
    with cluster.database.write() as tx:
        settings.save(tx, OPERATOR, FilesSpec(**settings.read(tx).model_dump() | fields))


def upload(user, name, data):
    made = user.post("/files/uploads", name=name, size_bytes=len(data))
    return user.call("PUT", f"/files/uploads/{made['id']}", content=data)["input"]


def unzipped(response):
    assert response.status_code == 200, response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


class Courier:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.home = cluster, folder, folder / "home"
        self.home.mkdir()
        self.nodes = RealNodes(cluster)
        self.agent = self.nodes.first
        self.nodes.describe(self.agent, serves_files=True, as_owners=True)
        cluster.as_user("admin").patch("/users/owner", unix_name="ann")
        configure(cluster, agents=["r1"])
        deliver_wakeups(cluster.database.waker, cluster.app.state.context.listeners)
        self.calls = []
        """The method and offset of each request of an errand's."""
        self._stopping = False
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def stop(self):
        self._stopping = True
        self._thread.join()

    def call(self, path, method, offset, body):
        self.calls.append((method, offset))
        headers = self.agent.headers | {"Content-Type": "application/json"}
        params = {} if offset is None else {"offset": offset}
        answer = self.cluster.http.request(
            method, path, params=params, content=body, headers=headers
        )
        assert answer.status_code == 200, answer.text
        return answer.content

    def start(self, **fields):
        """Places a job of the owner's on r1, and returns it with the orders of its tasks."""
        job = self.cluster.as_user("owner").submit(partition="real", node_list="r1", **fields)
        self.cluster.schedule()
        return job, *(each for each in self.agent.watch().orders if each.launch.job_id >= job["id"])

    def folder_of(self, order):
        return self.folder / f"job-{order.attempt_id}"

    def stage(self, kind, order, call=None):
        """Returns what went wrong, if anything did."""
        link = partial(call or self.call, protocol.STAGE_PATH.format(attempt_id=order.attempt_id))
        folder = str(self.folder_of(order))
        errand = Errand(kind, "owner", "ann", "r1", folder=folder, patterns=order.launch.results)
        failure = errands.run(errand, self.home, link, confined=False)
        return failure and failure.error

    def finish(self, order, files):
        """Has the job make those files and end."""
        write(self.folder_of(order), files)
        error = self.stage("results", order)
        self.agent.report(AttemptFact(order.attempt_id, 1.0, "exited", exit_code=0))
        return error

    def _serve(self):
        while not self._stopping:
            watch = protocol.encode(FileWatch(wait_s=0.1))
            said = self.cluster.http.post(
                protocol.FILE_WATCH_PATH, json=watch, headers=self.agent.headers
            )
            for order in protocol.decode(FileOrders, said.json()).orders:
                link = partial(self.call, protocol.FILE_ORDER_PATH.format(key=order.key))
                errand = Errand("order", order.user, order.unix_name, order.node, order)
                if failure := errands.run(errand, self.home, link, confined=False):
                    link("POST", None, json.dumps(protocol.encode(failure)).encode())
