"""The scene: a job of the owner's runs on two real nodes, and its step `a1` has ended."""

from app import protocol
from app.protocol import AttemptFact
from tests.guards.callers import JOBS, OWNER, USERS, Rule
from tests.support.real_nodes import RealNodes

_RUNNING, _STEP = {"id": 1, "reference": 1}, {"key": "a1"}

REST = {
    "GET /jobs/{id}/use": Rule(USERS, _RUNNING),
    "GET /jobs/{id}/processes": Rule(OWNER, _RUNNING),
    "POST /jobs/{id}/processes/refresh": Rule(OWNER, _RUNNING),
    "POST /jobs/{id}/signal": Rule(OWNER, _RUNNING, {}),
}
PAGES = {"POST /jobs/{reference}/signal": Rule(OWNER, _RUNNING, {"signal": "USR1"})}
BY_JOBS = {
    f"PUT {protocol.STEP_PATH}": Rule(
        JOBS, {"key": "b2"}, {"nodes": ["r2"], "command": "true", "environment": {}}
    ),
    f"POST {protocol.STEP_PATH}/read": Rule(JOBS, _STEP, {"offsets": {"r2": 0}}),
    f"POST {protocol.STEP_PATH}/signal": Rule(JOBS, _STEP, {"signal": "USR1"}),
    f"DELETE {protocol.STEP_PATH}": Rule(JOBS, _STEP),
}


def set_scene(cluster):
    """Returns what stands for each `<thing>`."""
    nodes = RealNodes(cluster)
    running = nodes.start(nodes=2)
    running.start_step()
    _, guest = nodes.second.watch().orders
    nodes.second.report(AttemptFact(guest.attempt_id, 1.0, "exited", exit_code=0))
    return {"<job's token>": running.token}
