"""All that needs one user's attention, whichever feature it belongs to."""

from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import quote, urlencode

from app.formats import figures, units
from app.formats.sizes import human_size
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import site
from app.jobs import troubles
from app.jobs.troubles import NEARLY, Attention
from app.platform.database import Tx
from app.site import inbox
from app.storage import charges


def items(tx: Tx, caller: Caller) -> list[Attention]:
    labs = standing.accounts_of(tx, caller.id)
    found = [*troubles.of_user(tx, caller), *_budgets(tx, labs), *_quotas(tx, labs)]
    if count := len(inbox.items(tx, caller)):
        title = f"{units.plural(count, 'request')} {'waits' if count == 1 else 'wait'}"
        title += " for your answer in your inbox."
        found.insert(0, Attention(kind="approvals", title=title, page="/inbox"))
    return found


def _budgets(tx: Tx, labs: dict[str, int]) -> Iterator[Attention]:
    """A budget also binds the accounts below its own."""
    tree = standing.load(tx)
    bound = {above for name in labs.keys() & tree.keys() for above in (name, *tree[name].above)}
    for name, budget in sorted(standing.budgets_by_account(tx).items()):
        if name in bound and budget.spent >= NEARLY * budget.billing_units:
            is_spent = budget.spent >= budget.billing_units
            how_much = "all" if is_spent else f"{int(100 * budget.spent / budget.billing_units)}%"
            used = f"{figures.compact(budget.spent)} of {figures.compact(budget.billing_units)}"
            stop = " Its jobs do not start once it is spent." if budget.action == "block" else ""
            yield Attention(
                kind="budget",
                title=f"{name} has spent {how_much} of this {budget.period}'s budget.",
                detail=f"It has used {used} billing units.{stop}",
                account=name,
                page=f"/fairshare/{quote(name, safe='')}",
            )


def _quotas(tx: Tx, labs: dict[str, int]) -> Iterator[Attention]:
    names = {account_id: name for name, account_id in labs.items()}
    today = site.today(tx)
    for run in charges.daily_charges(tx, today, today + timedelta(1), set(names)) if labs else ():
        name, used, given = names.get(run.account_id), run.used_bytes or 0, run.allocated_bytes
        if name and given and used >= NEARLY * given:
            yield Attention(
                kind="quota",
                title=f"{name} has filled {100 * used // given}% of its space on {run.tier}.",
                detail=f"It holds {human_size(used)} of {human_size(given)}.",
                account=name,
                page=f"/storage?{urlencode({'account': name})}",
            )
