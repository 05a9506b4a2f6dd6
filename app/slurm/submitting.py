"""Hands a submission to Slurm, exactly once.

That it is being sent is committed first, and it goes with a mark in its comment. Whoever finds an
order that was sent and has no id looks for the mark, in the queue and then in the accounting, and
sends it again only when both have twice shown that it never arrived.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import select

from app import as_owner
from app.formats.pbs_in_slurm import with_pbs_variables
from app.formats.slurm_jobs import split_id
from app.identity.models import users
from app.inventory import slurm_link
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.slurm_link import SLURM
from app.jobs import slurm_orders as order_service
from app.jobs import states
from app.jobs.models import jobs, submissions
from app.jobs.slurm_models import slurm_jobs, slurm_orders
from app.platform.database import Database, Record, Tx
from app.slurm import asking, following, marks, tracking
from app.slurm.commands import Commands, Outage, SlurmError

SEND_WITHIN = timedelta(seconds=10)
IN_FLIGHT = SEND_WITHIN + timedelta(seconds=as_owner.COMMAND_S)
"""After this, no sbatch of an earlier try is still running."""
SECOND_LOOK = timedelta(seconds=5)
"""A controller that was stuck may answer a listing before a submission that had reached it."""

_UNKNOWABLE = (
    "The worker stopped while it sent the job, and this Slurm keeps no accounting that could say "
    "whether it ran. Look for its output before you submit it again."
)
_ASKED = select(submissions, users.c.unix_name, users.c.disabled).join(
    users, users.c.id == submissions.c.user_id
)


class Handover:
    def __init__(self, database: Database, commands: Commands, order: Record) -> None:
        self._database, self._commands, self._order = database, commands, order
        with database.read() as tx:
            self._asked = tx.run(_ASKED.where(submissions.c.id == order.job_id)).one()
        self._owner: str = order.body.get("unix_name") or self._asked.unix_name
        self._said: list[str] = []

    def carry_out(self) -> None:
        """It leaves the order open if it must be looked at again."""
        order = self._order
        number = order.number or (self._look(order.sent_at) if order.sent_at else None)
        if number is None and (order.sent_at is None or self._is_surely_absent()):
            number = self._send()
        if number is not None and self._keep(number):
            self._unmark(number)
            self._label(number)

    def _look(self, sent_at: datetime) -> int | None:
        """A job or a plugin can change a comment, but not the command line in the accounting."""
        commands, token = self._commands, self._order.body["token"]
        listed = asking.queue(commands, f"--user={self._owner}")
        marked = [row.JobArrayID for row in listed if marks.token_in(row.Comment) == token]
        with self._database.read() as tx:
            config = slurm_link.fact(tx, "config")
            is_recent = (tx.now - sent_at).total_seconds() < asking.remembered_s(config)
        if not marked and asking.has_accounting(config):
            since = sent_at - marks.CLOCK_SLACK
            queued = {row.JobID for row in listed if int(row.SubmitTime) >= since.timestamp()}
            lines = asking.submit_lines(commands, self._owner, since, queued)
            marked = [job for job, line in lines if marks.token_in(line) == token]
        elif not (marked or is_recent):
            self._refuse(_UNKNOWABLE)
        return min((split_id(job.partition("_")[0])[0] for job in marked), default=None)

    def _is_surely_absent(self) -> bool:
        order, now = self._order, self._database.clock()
        if abs(now - order.sent_at) <= IN_FLIGHT:
            return False
        if order.absent_at is None:
            with self._database.write() as tx:
                tx.update_all(slurm_orders, {order.id: {"absent_at": now}})
        return order.absent_at is not None and abs(now - order.absent_at) >= SECOND_LOOK

    def _send(self) -> int | None:
        order, asked = self._order, self._asked
        with self._database.write() as tx:
            if not self._may_send(tx):
                return None
            body = order.body | {"unix_name": self._owner}
            sent_at = tx.now
            tx.update_all(
                slurm_orders, {order.id: {"sent_at": sent_at, "absent_at": None, "body": body}}
            )
        try:
            answer = self._commands.as_owner(
                self._owner,
                "submit",
                send_by=(sent_at + SEND_WITHIN).timestamp(),
                flags=[*self._flags(sent_at)],
                name=asked.resolved["name"],
                script=with_pbs_variables(asked.script)
                if "--ignore-pbs" in order.body["flags"]
                else asked.script,
                arguments=asked.resolved.get("arguments", []),
                environment=asked.environment,
                folder=asked.resolved.get("submit_dir"),
                output_folders=order.body["output_folders"],
            )
        except Outage as outage:
            if outage.surely_undone and order.sent_at is None:
                with self._database.write() as tx:
                    tx.update_all(slurm_orders, {order.id: {"sent_at": None}})
            raise
        except SlurmError as refusal:
            self._refuse(str(refusal))
            return None
        self._said += answer.err.splitlines()
        written = answer.out.strip().partition(";")[0]
        number = int(written) if written.isdecimal() else self._look(sent_at)
        if number is None:  # as with a directive such as --test-only
            self._refuse(f"sbatch made no job. {answer.err or answer.out}".strip())
        return number

    def _may_send(self, tx: Tx) -> bool:
        tx.lock(QUEUE_LOCK)
        now = self._reread(tx)
        if not now.open or now.number or now.sent_at != self._order.sent_at:
            return False  # another worker has it
        if self._is_cancelled(tx):
            order_service.end_unsent(tx, self._tasks(tx), "cancelled", "Cancelled on its way.")
            order_service.close(tx, now.id)
            return False
        if not slurm_link.allows(tx, "jobs") or self._asked.disabled or not self._owner:
            self._fail(tx, "Fairgate may no longer submit for its owner.")
            return False
        return True

    def _flags(self, now: datetime) -> Iterator[str]:
        resolved = self._asked.resolved
        yield from self._order.body["flags"]
        yield from ("--parsable", f"--job-name={resolved['name']}")
        yield from ["--hold"] * resolved.get("hold", False)
        yield f"--comment={marks.marked(resolved.get('comment', ''), self._order.body['token'])}"
        yield from ["--get-user-env"] * self._asked.login
        for name in {"begin", "deadline"} & resolved.keys():
            # From now, since the zones of the login node and the site may differ.
            ahead_s = (datetime.fromisoformat(resolved[name]) - now).total_seconds()
            yield f"--{name}=now+{max(round(ahead_s), 0)}"

    def _keep(self, number: int) -> bool:
        """False if another worker has finished the order."""
        with self._database.write() as tx:
            tx.lock(QUEUE_LOCK)
            now = self._reread(tx)
            if now.open and now.number is None:
                tx.update_all(slurm_orders, {now.id: {"number": number}})
            return bool(now.open and now.number in (None, number))

    def _unmark(self, number: int) -> None:
        comment = self._asked.resolved.get("comment", "")
        try:
            self._commands.as_owner(self._owner, "comment", job=str(number), comment=comment)
        except Outage:
            raise
        except SlurmError:  # it has ended already, and keeps its mark in Slurm
            pass

    def _label(self, number: int) -> None:
        listing = following.list_one(self._database, self._commands, number)
        with self._database.write() as tx:
            tx.lock(QUEUE_LOCK)
            if not self._reread(tx).open:
                return
            tasks, changes = self._tasks(tx), {}
            for task in tasks:
                index = "" if task.array_index is None else f"_{task.array_index}"
                changes[task.id] = {"label": f"{SLURM}:{number}{index}", "reason": None}
            tx.update_all(jobs, changes)
            fresh = tracking.unseen(number, self._owner) | {"as_of": listing.began}
            tx.insert_all(slurm_jobs, [fresh | {"id": task.id} for task in tasks])
            states.note(tx, [(t.id, t.state, f"Slurm took it as job {number}.") for t in tasks])
            self._warn(tx, self._said)
            order_service.close(tx, self._order.id)
            following.record_one(tx, listing, number)

    def _refuse(self, message: str) -> None:
        with self._database.write() as tx:
            tx.lock(QUEUE_LOCK)
            if self._reread(tx).open:
                self._fail(tx, message)

    def _fail(self, tx: Tx, message: str) -> None:
        order_service.end_unsent(tx, self._tasks(tx), "failed", order_service.REFUSED)
        self._warn(tx, [message])  # which only the owner reads, as it may name their files
        order_service.close(tx, self._order.id, message)

    def _warn(self, tx: Tx, lines: list[str]) -> None:
        if lines:
            warnings = [*self._asked.warnings, *lines]
            tx.update_all(submissions, {self._asked.id: {"warnings": warnings}})

    def _tasks(self, tx: Tx) -> list[Record]:
        return list(tx.run(select(jobs).where(jobs.c.submission_id == self._asked.id)))

    def _is_cancelled(self, tx: Tx) -> bool:
        order = order_service.latest(tx, self._asked.id, "cancel")
        return bool(order and order.body["whole"])

    def _reread(self, tx: Tx) -> Record:
        return tx.run(select(slurm_orders).where(slurm_orders.c.id == self._order.id)).one()
