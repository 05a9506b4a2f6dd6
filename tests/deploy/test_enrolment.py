"""An enrolled agent's token: what it is good for, and how it ends."""

import pytest

from app import protocol
from tests.support.cluster import Agent
from tests.support.rest import Rest


@pytest.fixture
def enrol(cluster, admin):
    def enrol(nodes):
        agent = Agent(cluster.http, admin.post("/agents", nodes=nodes)["token"], cluster.clock)
        cluster.agents.append(agent)
        cluster.settle()
        return agent

    return enrol


def node_state(admin, name):
    return next(node["state"] for node in admin.items("/nodes") if node["name"] == name)


def is_refused(cluster, agent):
    watch = protocol.encode(protocol.Watch(None, 0, wait_s=0))
    response = cluster.http.post(protocol.WATCH_PATH, json=watch, headers=agent.headers)
    return response.status_code == 401


def test_a_token_is_good_for_its_own_nodes_alone(cluster, admin, owner, enrol):
    first, second = enrol("c1"), enrol("c2")
    job = owner.submit(node_list="c2", time_limit_s=600)
    cluster.settle()
    (order,) = second.watch().orders
    heard = first.watch()
    assert ([node.name for node in heard.census.nodes], heard.orders) == (["c1"], [])

    assert first.upload(order.attempt_id, 0, b"not mine").closed
    first.report(protocol.AttemptFact(order.attempt_id, 1, "exited", exit_code=0))
    assert (owner.job(job)["state"], owner.output(job)) == ("running", "")

    admin.post("/agents", nodes="g1")
    first.send(protocol.Report("boot", heard.epoch, [protocol.NodeFact("g1", "linux")]))
    assert node_state(admin, "g1") == "down"


def test_an_agents_token_is_no_users(cluster, admin):
    Rest(cluster.http, admin.post("/agents", nodes="c1")["token"]).refused(401, "GET", "/jobs")


def test_revoking_ends_the_token_at_once_and_requeues_its_jobs(cluster, admin, owner, enrol):
    agent = enrol("c[1-2]")
    job = owner.submit(time_limit_s=600)
    once = owner.submit(time_limit_s=600, requeue=False)
    cluster.advance(60)

    admin.post("/agents/c1/revoke")
    assert is_refused(cluster, agent)
    assert node_state(admin, "c1") == node_state(admin, "c2") == "down"
    assert (owner.job(job)["state"], owner.job(once)["state"]) == ("pending", "node_failed")

    cluster.agents.remove(agent)
    enrol("c[1-2]")
    assert owner.job(job)["state"] == "running"


def test_enrolling_again_replaces_the_token_and_keeps_the_jobs(cluster, owner, enrol):
    old = enrol("c1")
    job = owner.submit(node_list="c1", time_limit_s=600)
    cluster.advance(500)
    cluster.agents.remove(old)
    enrol("c1")
    assert is_refused(cluster, old)
    cluster.advance(100)
    assert owner.job(job)["state"] == "completed"


def test_a_node_with_jobs_does_not_change_agents(cluster, admin, owner):
    owner.submit(node_list="c1", time_limit_s=600)
    cluster.settle()
    assert "Drain it" in admin.refused(409, "POST", "/agents", json={"nodes": "c1"})["detail"]


@pytest.mark.parametrize("nodes", ["c[1-3]", "here", ""])
def test_only_known_nodes_of_other_machines_are_enrolled(admin, nodes):
    admin.refused(422, "POST", "/agents", json={"nodes": nodes})
    assert admin.items("/agents") == []


def test_agents_are_listed_by_name_a_page_at_a_time(admin):
    for name, nodes in (("c", "c2,g1"), ("a", "c1"), ("b", "")):
        admin.post("/agents", name=name, nodes=nodes)
    listed = [(each["name"], each["nodes"]) for each in admin.items("/agents", limit=1)]
    assert listed == [("a", "c1"), ("b", ""), ("c", "c2,g1")]
    assert admin.get("/agents", limit=2)["next"]
