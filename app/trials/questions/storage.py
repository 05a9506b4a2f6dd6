"""The period's allocations and readings, charged in other ways. No job is replayed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

from app.formats import money
from app.formats.sizes import TB, human_size
from app.identity.caller import OPERATOR
from app.inventory import site
from app.platform.database import Tx
from app.platform.errors import Invalid
from app.policy import versions
from app.storage import access, apportioning, charges, layout, tiers
from app.storage.charges import ChargeRun
from app.storage.schemas import Basis
from app.trials import findings, history, terms
from app.trials.history import Period
from app.trials.options import TODAY
from app.trials.questions.access import price_near
from app.trials.schemas import Figures, NewTrial, Outcome, Result
from app.trials.terms import TierPrice


def period_of(tx: Tx, asked: NewTrial) -> Period:
    if asked.tier:
        layout.load(tx).tier(asked.tier)
    earliest, today = charges.first_day(tx), site.today(tx)
    if earliest is None:
        raise Invalid("No storage has been allocated, so there is nothing to charge for.")
    period = history.period_of(asked, max(today - timedelta(1), earliest), site.zone(tx))
    if period.last_day < earliest:
        raise Invalid(f"The first allocation starts on {earliest}.", field="last_day")
    return period._replace(first_day=max(period.first_day, earliest))


def answer(tx: Tx, asked: NewTrial) -> Result:
    period, now, currency = period_of(tx, asked), terms.in_force(tx), site.get_site(tx).currency
    by_tier: dict[str, list[ChargeRun]] = defaultdict(list)
    for run in charges.daily_charges(tx, period.first_day, period.last_day + timedelta(1)):
        by_tier[run.tier].append(run)
    held = {name: sum(r.allocated_bytes * r.days for r in runs) for name, runs in by_tier.items()}
    tier = asked.tier or max(held, key=held.__getitem__, default="")
    if not (runs := by_tier[tier]):
        raise Invalid(f"No lab held any {tier or 'storage'} in the period.", field="tier")
    names, today = access.account_names(tx), now.storage[tier]

    def outcome(label: str, price: TierPrice) -> Outcome:
        labs = {
            names[lab]: Figures(cost=_rounded(amount, currency))
            for lab, amount in _amounts(runs, price).items()
        }
        tried = now.model_copy(update={"storage": now.storage | {tier: price}})
        return Outcome(
            label=label,
            changes=terms.differences(now, tried),
            overall=Figures(cost=sum((each.cost for each in labs.values()), Decimal())),
            labs=dict(sorted(labs.items())),
        )

    tried = {_label(p, currency): p for p in _prices(asked, today, runs, currency) if p != today}
    outcomes = [outcome(TODAY, today), *(outcome(*each) for each in tried.items())]
    findings.compare(outcomes, currency)
    has_capacity = tiers.require(tx, tier).capacity_bytes is not None
    return Result(
        findings=[
            *_findings(tier, today, runs, outcomes[0], currency),
            *findings.about_money(outcomes, currency),
        ],
        first_day=period.first_day,
        last_day=period.last_day,
        currency=currency,
        policy_version=versions.in_force(tx).version,
        options=outcomes,
        portions=apportioning.apportion(tx, OPERATOR, tier) if has_capacity else [],
        assumptions=[*_assumptions(runs)],
    )


def _amounts(runs: Sequence[ChargeRun], price: TierPrice) -> dict[int, Fraction]:
    amounts: dict[int, Fraction] = defaultdict(Fraction)
    for run in runs:
        repriced = run.repriced(price.price_per_tb_month, price.charge, price.free_bytes)
        amounts[run.account_id] += repriced.amount
    return amounts


def _rounded(amount: Fraction, currency: str) -> Decimal:
    return money.as_decimal(money.rounded(amount * 10 ** money.decimals(currency)), currency)


def _prices(
    asked: NewTrial, today: TierPrice, runs: Sequence[ChargeRun], currency: str
) -> Iterator[TierPrice]:
    """At the price that was asked about or, without one, at those that keep today's income."""
    income, given = sum(_amounts(runs, today).values()), asked.price_per_tb_month
    allowances = [today.free_bytes, today.free_bytes or TB]
    bases: tuple[Basis, ...] = ("allocated", "used")
    for free in allowances if asked.free_bytes is None else [asked.free_bytes]:
        for basis in bases:
            price = TierPrice(price_per_tb_month=Decimal(1), charge=basis, free_bytes=free)
            tb_months = sum(_amounts(runs, price).values(), Fraction())
            if given is None and tb_months and income:
                rate = price_near(income / tb_months, currency)
            else:
                rate = today.price_per_tb_month if given is None else given
            yield price.model_copy(update={"price_per_tb_month": rate})


def _label(price: TierPrice, currency: str) -> str:
    free = f", with {human_size(price.free_bytes)} free" if price.free_bytes else ""
    return f"{money.written(price.price_per_tb_month, currency)} a TB-month {price.charge}{free}"


def _findings(
    tier: str, today: TierPrice, runs: Sequence[ChargeRun], baseline: Outcome, currency: str
) -> Iterator[str]:
    if baseline.overall.cost:
        income = money.written(baseline.overall.cost, currency)
        yield f"{tier} brings in {income} over the period, at {_label(today, currency)}."
    else:
        yield f"{tier} brings in nothing today."
    read = [run for run in runs if run.used_bytes is not None]
    if allocated := sum(run.allocated_bytes * run.days for run in read):
        part = sum((run.used_bytes or 0) * run.days for run in read) / allocated
        yield (
            f"Labs use {part:.0%} of what they are allocated. At the same income, charging for use "
            "moves cost to the labs that are fuller than that."
        )


def _assumptions(runs: Sequence[ChargeRun]) -> Iterator[str]:
    yield "Labs keep the allocations and files that they had. A price might make them tidy up."
    yield "Today's price is applied to the whole period, so it may differ from the invoices."
    if unread := sum(run.days for run in runs if run.used_bytes is None):
        part = unread / sum(run.days for run in runs)
        yield f"On {part:.0%} of the labs' days nothing had been read, and use counts as nothing."
