"""What users do. To add an action, write a function of the world and list it in `ACTIONS`."""

from dataclasses import dataclass, field

from sqlalchemy import select

from app.identity.caller import OPERATOR
from app.inventory import nodes
from app.inventory.models import nodes as node_table
from app.jobs import changing, control, judging, submitting
from app.jobs.judging import Submit
from app.jobs.schemas import JobChange, JobRequest
from app.platform.errors import Conflict, Refusal
from app.site import setup
from app.switching import by_hand
from app.switching.schemas import NewSwitch
from tests.simulation.machine import script

USERS = ("owner", "teammate")
_RETRY_S = 10

# All of these still fit with any one machine gone.
_KINDS = (
    {},
    {"cpus_per_task": 0.5},
    {"cpus_per_task": 3},
    {"memory_mb": 5000},
    {"nodes": 2, "tasks": 2},
    {"nodes": 3, "tasks": 6},
    {"gpus": 1},
    {"gpus": 2, "cpus_per_task": 2},
    {"array": "1-4"},
    {"array": "1-5%2"},
    {"time_limit_s": 60},
    {"licenses": "solver"},
    {"qos": "spare", "nodes": 3, "cpus_per_task": 4},
    {"qos": "spare", "gpus": 2},
    {"os": "windows"},
    {"os": "windows", "cpus_per_task": 4},
)


@dataclass
class Submission:
    user: str
    key: str
    request: JobRequest
    job_ids: set[int] = field(default_factory=set)
    """Every answer that its user has had."""


def submit(world):
    pick, chance = world.timeline.random.choice, world.timeline.chance
    fields = {"hold": chance(0.1), "requeue": not chance(0.25), **pick(_KINDS)}
    if chance(0.15) and (earlier := world.acknowledged()):
        fields["dependency"] = f"{pick(('afterany', 'afterok'))}:{pick(earlier)[1]}"
    text = script(pick((0, 0, 1, 1, 10, 40, 90, 450)), pick((0, 0, 0, 3)))
    key = f"key {len(world.submissions)}"
    world.submissions.append(Submission(pick(USERS), key, JobRequest(script=text, **fields)))
    _send_until_answered(world, world.submissions[-1])


def submit_again(world):
    if world.submissions:
        _send(world, world.timeline.random.choice(world.submissions))


def cancel(world):
    _control_recent(world, control.cancel)


def hold(world):
    _control_recent(world, control.hold)


def release(world):
    _control_recent(world, control.release)


def change(world):
    asked = JobChange(**world.timeline.random.choice(({"nice": 100}, {"licenses": "solver:2"})))

    def change(tx, caller, reference):
        changing.change(tx, caller, reference, asked)

    _control_recent(world, change)


def retry(world):
    _control_recent(world, control.retry)


def switch_by_hand(world):
    name = world.timeline.random.choice(("c3", "c4"))

    def switch():
        with world.server.database.write() as tx:
            other = "windows" if nodes.require(tx, name).os == "linux" else "linux"
            by_hand.switch(tx, setup.caller_named(tx, setup.ADMIN), name, NewSwitch(os=other))

    world.server.answer(lambda error: world.timeline.note(f"switch {name}: {error!r}"), switch)


ACTIONS = {
    submit: 10,
    submit_again: 2,
    cancel: 1.5,
    hold: 1,
    release: 1,
    change: 1,
    retry: 1.5,
    switch_by_hand: 2,
}


def resume_nodes(world):
    """As an admin would, once the trouble that failed their switches is over."""
    for row in world.rows(select(node_table.c.name).where(node_table.c.service == "down")):
        with world.server.database.write() as tx:
            nodes.set_service(tx, OPERATOR, row.name, "active", None)


def release_all(world):
    """So that, once healed, every job is runnable."""
    for user, job_id in world.acknowledged():
        try:
            _control(world, control.release, user, job_id)
        except Conflict:
            continue


def _send_until_answered(world, submission):
    if not submission.job_ids:
        _send(world, submission)
        world.timeline.after(_RETRY_S, _send_until_answered, world, submission)


def _send(world, submission):
    database = world.server.database

    def store():
        with database.read() as tx:
            asked = Submit(
                setup.caller_named(tx, submission.user), submission.request, submission.key
            )
            judged = [(asked, judging.judge(tx, asked))]
        with database.write() as tx:
            return submitting.store(tx, judged)[0]

    def answered(answer):
        assert not isinstance(answer, Refusal), f"{submission} was refused: {answer}"
        if isinstance(answer, int):
            world.timeline.note(f"{submission.key} is job {answer}")
            submission.job_ids.add(answer)

    world.network.call("user", lambda reply: world.server.answer(reply, store), answered)


def _control_recent(world, action):
    if recent := world.acknowledged()[-8:]:
        user, job_id = world.timeline.random.choice(recent)

        def answered(error):
            world.timeline.note(f"{action.__name__} {job_id}: {error!r}")

        world.server.answer(answered, lambda: _control(world, action, user, job_id))


def _control(world, action, user, job_id):
    with world.server.database.write() as tx:
        action(tx, setup.caller_named(tx, user), str(job_id))
