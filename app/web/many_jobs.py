"""Acts on many jobs in short transactions, and waits a little for what Slurm says of its own."""

from anyio import to_thread

from app.identity.caller import Caller
from app.jobs import many, slurm_orders
from app.jobs.many import ManyJobs, Outcome, Outcomes, Search
from app.jobs.schemas import JobFilter
from app.platform.database import Database, Tx, chunks
from app.slurm import waiting
from app.web import filters
from app.web.context import Context
from app.web.polling import long_poll

_PER_COMMIT = 25
_RECHECK_S = 0.5


def filter_of(tx: Tx, search: Search) -> JobFilter:
    return JobFilter(
        **search.model_dump(exclude={"state", "since", "until"}),
        states=filters.job_states(search.state),
        since=filters.moment(tx, search.since, "since"),
        until=filters.moment(tx, search.until, "until"),
    )


async def act(context: Context, caller: Caller, asked: ManyJobs) -> Outcomes:
    database, ordered = context.database, dict[int, Outcome]()

    def begin() -> tuple[Outcomes, float]:
        with database.read() as tx:
            chosen = filter_of(tx, asked.matching or Search())
            references, items = many.choose(tx, caller, asked, chosen)
            newest_id, patience_s = many.newest_id(tx), waiting.patience_s(tx)
        if asked.dry_run:
            items += [Outcome(job=each, result="chosen") for each in references]
        for some in chunks([] if asked.dry_run else references, _PER_COMMIT):
            with database.write() as tx:
                results = many.act(tx, caller, asked.action, some)
            items += [outcome for outcome, _ in results]
            ordered.update({order_id: outcome for outcome, order_id in results if order_id})
        return Outcomes(
            action=asked.action, items=items, refused=0, newest_id=newest_id
        ), patience_s

    outcomes, wait_s = await to_thread.run_sync(begin)
    if ordered:
        topic = slurm_orders.topic(max(ordered))
        await long_poll(context, topic, lambda: _hear(database, ordered), bool, wait_s, _RECHECK_S)
    outcomes.refused = sum(each.result == "refused" for each in outcomes.items)
    return outcomes


def _hear(database: Database, ordered: dict[int, Outcome]) -> bool:
    """Takes out the orders that Slurm has answered, oldest first. True once none is left."""
    with database.read() as tx:
        for order_id in list(ordered):
            order = waiting.order(tx, order_id)
            if order.open:
                return False
            outcome = ordered.pop(order_id)
            outcome.result = "refused" if order.error else "done"
            outcome.reason = order.error and f"Slurm refused that. {order.error}"
    return True
