"""What agents are to do in people's folders, and what they have answered.

An order's bytes wait in the blob store, a piece to a blob. Whoever asked deletes each piece as
it passes it on, and the agent is kept a few pieces ahead, so no download fills the disk either.
"""

import secrets
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, func, select

from app import protocol
from app.files import bundles as kept
from app.files.folders import Place
from app.files.models import bundles, file_orders
from app.identity import audit
from app.identity.models import users
from app.inventory.agents import AgentCaller
from app.platform.blobs import Blobs
from app.platform.database import Record, Tx
from app.platform.errors import Invalid, Throttled, TooLarge
from app.protocol import FileAnswer, FileOrder, FileOrders, FileReceipt, FileWatch

LIFE = timedelta(minutes=10)
"""Without any progress."""
MAX_OPEN = 16
"""For one user, apart from copies for their jobs."""
PIECES_AHEAD = 3
COPIES_TOPIC = "files:copies"


def watch_topic(agent_id: int) -> str:
    return f"files:agent:{agent_id}"


def order_topic(key: str) -> str:
    return f"files:order:{key}"


def pieces_key(key: str) -> str:
    return f"relay/{key}"


def piece_key(key: str, number: int) -> str:
    return f"{pieces_key(key)}/{number}"


def new_key() -> str:
    return secrets.token_hex(12)


def place(
    tx: Tx, key: str, where: Place, kind: str, path: str, bundle_id: int | None = None, **more: Any
) -> None:
    own = (file_orders.c.user_id == where.user_id, file_orders.c.bundle_id.is_(None))
    count = select(func.count()).where(*own, file_orders.c.expires_at > tx.now)
    if bundle_id is None and tx.run(count).scalar_one() >= MAX_OPEN:
        message = f"{MAX_OPEN} transfers are under way for these files. Wait for one to end."
        raise Throttled(message, retry_after_s=5)
    body = {"kind": kind, "root": where.root, "path": path, "confined": where.confined, **more}
    row = {"key": key, "agent_id": where.agent_id, "user_id": where.user_id, "body": body}
    row |= {"bundle_id": bundle_id, "expires_at": tx.now + LIFE, "answered": False}
    tx.insert_all(file_orders, [row])
    if where.reader.id != where.user_id:
        owner = tx.run(select(users.c.name).where(users.c.id == where.user_id)).scalar_one()
        audit.record(tx, where.reader, "files.read", owner, folder=where.root, path=path)
    tx.wake(watch_topic(where.agent_id))


def find(tx: Tx, key: str, agent: AgentCaller | None = None) -> Record | None:
    row = tx.run(select(file_orders).where(file_orders.c.key == key)).first()
    return row if row and (agent is None or row.agent_id == agent.id) else None


def renew(tx: Tx, key: str) -> None:
    tx.run(file_orders.update().where(file_orders.c.key == key).values(expires_at=tx.now + LIFE))


def close(tx: Tx, key: str) -> None:
    tx.run(delete(file_orders).where(file_orders.c.key == key))
    tx.wake(order_topic(key))


def orders_for(tx: Tx, agent: AgentCaller, watch: FileWatch) -> FileOrders:
    """A copy stays open until it is whole, so an agent that restarts goes on with it."""
    query = select(*file_orders.c["key", "body"], users.c.name, users.c.unix_name).join(users)
    query = query.where(file_orders.c.agent_id == agent.id, file_orders.c.expires_at > tx.now)
    rows = tx.run(query.where(~file_orders.c.answered).limit(protocol.MAX_FACTS)).all()
    taken = set(watch.taken)
    fresh = [
        FileOrder(key=row.key, user=row.name, unix_name=row.unix_name, node=agent.name, **row.body)
        for row in rows
        if row.key not in taken
    ]
    return FileOrders(fresh, [row.key for row in rows])


def record_answer(
    tx: Tx, blobs: Blobs, agent: AgentCaller, key: str, answer: FileAnswer
) -> FileReceipt:
    tx.lock(kept.LOCK)
    if (order := find(tx, key, agent)) is None:
        return FileReceipt(closed=True)
    answer = checked(answer, as_tree=order.body["kind"] == "pack" and answer.is_folder)
    if order.bundle_id is not None:
        return _begin_copy(tx, blobs, order, answer)
    values = {"answered": True, "answer": protocol.encode(answer)}
    tx.run(file_orders.update().where(file_orders.c.key == key).values(values))
    tx.wake(order_topic(key))
    return FileReceipt()


def end_copy(tx: Tx, order: Record, error: str | None = None) -> None:
    if error:
        tx.update_all(bundles, {order.bundle_id: {"error": error, "expires_at": tx.now}})
    close(tx, order.key)
    tx.wake(COPIES_TOPIC)


def _begin_copy(tx: Tx, blobs: Blobs, order: Record, answer: FileAnswer) -> FileReceipt:
    bundle, error = kept.find(tx, order.bundle_id), answer.error
    if not answer.is_folder:
        answer = replace(answer, entries=[replace(each, name="") for each in answer.entries[:1]])
    if answer.skipped:  # a job that ran without them could give a wrong answer
        error = f"{bundle.name} cannot be copied whole. {answer.skipped[0]}."
    if not error:
        try:
            held = kept.declare(tx, blobs, bundle, answer)
        except TooLarge as refusal:
            error = refusal.message
        else:
            if held < sum(each.size_bytes for each in answer.entries):
                return FileReceipt(held)
    end_copy(tx, order, error)
    return FileReceipt(closed=True)


def checked(answer: FileAnswer, *, as_tree: bool) -> FileAnswer:
    """A node is not trusted: the names of a tree go into zips, and into folders elsewhere."""
    if len(answer.entries) > protocol.MAX_FILES:
        raise TooLarge(f"An answer may list at most {protocol.MAX_FILES:,} files.")
    for each in answer.entries:
        if protocol.NOT_TEXT.search(each.name) or (as_tree and protocol.name_fault(each.name)):
            raise Invalid("A name in the answer is not plain, or leads out of its folder.")
        if not (0 <= each.size_bytes < 2**53 and 0 <= each.modified_s <= 2**32):
            raise Invalid("A size or a time in the answer is out of range.")
    skipped = [protocol.printable(each) for each in answer.skipped[: protocol.MAX_SKIPPED + 1]]
    return replace(answer, skipped=skipped, error=answer.error and protocol.printable(answer.error))
