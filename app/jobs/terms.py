"""What the policy makes of a request: its QOS, licences and reservation, and who may use what."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf

from app.engine import access, rules
from app.engine.model import DEFAULT_QOS, Account, Demand, Owner, Shape
from app.formats import units
from app.formats.licenses import parse_licenses
from app.identity import standing
from app.identity.caller import Caller
from app.inventory import catalog
from app.inventory.catalog import Catalog
from app.jobs.reading import Reading
from app.platform.database import Tx
from app.platform.errors import Forbidden, Refusal, suggest
from app.policy import grants, versions
from app.policy.grants import Surcharge
from app.policy.presets import limit_of
from app.policy.schemas import Limit, Policy

_BARS = {"suspended": "is suspended", "closed": "is closed", "budget": "has spent its budget"}


@dataclass(frozen=True)
class Terms:
    policy: rules.Policy
    account: Account
    owner: Owner
    licenses: tuple[tuple[str, int], ...]
    reservation: str | None

    def laid_on(self, needs: Shape) -> Shape:
        """Until the shape is complete, its time limit is the most that its QOS allows."""
        most_s = self.policy.qos.get(self.owner.qos, rules.ORDINARY).max_time_s
        if not (most_s or self.licenses or self.reservation):
            return needs
        return replace(
            needs, time_limit_s=most_s, licenses=self.licenses, reservation=self.reservation
        )

    def admits(self, partition: str) -> bool:
        return access.partition_bar(self.policy, self.account, partition) is None

    def limit_passed(self, partition: str, size: Demand) -> str | None:
        """A sentence, if a job of this size passes a limit all by itself."""
        for _, limit in self.policy.limits_on(self.owner, self.account, partition):
            for measure, (cap, amount) in enumerate(zip(limit.caps, (1, *size), strict=True)):
                if cap is not None and amount > cap:
                    fix = f"Ask for at most {rules.show_amount(measure, cap)}."
                    return (
                        f"It needs {rules.show_amount(measure, amount)}, and the limit is "
                        f"{limit.describe(measure)}. {fix if cap else 'Ask an admin about it.'}"
                    )
        return None


def settle(tx: Tx, caller: Caller, reading: Reading, site: Catalog, account_name: str) -> Terms:
    """May set the request's OS, which a licence can decide."""
    document, policy = versions.in_force(tx).policy, versions.rules_in_force(tx)
    account = open_account(tx, reading, site, account_name)
    qos = _qos(reading, document, policy, account)
    return Terms(
        policy,
        account,
        Owner(caller.name, account.name, qos),
        _licenses(reading, document),
        _reservation(reading, site, caller, account, tx.now),
    )


def open_account(tx: Tx, reading: Reading, site: Catalog, name: str) -> Account:
    account = standing.load(tx)[name]
    if bar := access.account_bar(account, tx.now.timestamp()):
        state = _BARS.get(bar.kind) or f"expired at {site.moment(bar.at or 0)}"
        whom = "its PI" if bar.kind == "budget" else "an admin"
        message = f"Account {bar.subject} {state}. Use another account, or ask {whom}."
        raise _forbid(reading, "account", message)
    return account


def warn(reading: Reading, terms: Terms, site: Catalog, shape: Shape, now: datetime) -> None:
    options, policy = reading.options, terms.policy
    if options.nice and not policy.weights.nice:
        reading.warn("nice", "Under this site's policy, nice has no effect.")
    if options.deadline and not all(
        site.partitions[n].overcommit_for_gpus for n in shape.partitions
    ):
        reading.warn(
            "deadline",
            "The deadline is recorded, but changes when a job starts only in partitions that "
            "overcommit CPUs for GPUs.",
        )
    memory = (shape.memory_mb, shape.memory_per_cpu_mb, shape.memory_per_gpu_mb)
    overcommitted = [n for n in shape.partitions if site.partitions[n].overcommit_for_gpus]
    if overcommitted and memory == (None, None, None):
        reading.warnings.append(
            "The job names no memory, so it gets a node's in proportion to its CPUs. That leaves "
            f"{overcommitted[0]} none with which to overcommit CPUs for GPU jobs. Give --mem."
        )
    if any(policy.is_preemptible(terms.owner, name) for name in shape.partitions):
        fate = (
            "cancelled, as it asks not to be requeued" if options.requeue is False else "requeued"
        )
        reading.warnings.append(
            f"The job is preemptible: when another needs its room, it gets "
            f"{units.human_duration(policy.grace_s)} to stop and is {fate}."
        )
    if shape.reservation:
        window = site.reservations[shape.reservation].window
        if max(window.starts_at, now.timestamp()) + shape.duration_s > window.ends_at:
            reading.warn(
                "reservation",
                f"The job is stopped at {site.moment(window.ends_at)}, when its reservation ends.",
            )


def warn_of_emergencies(
    tx: Tx, reading: Reading, terms: Terms, shape: Shape, size: Demand
) -> Surcharge | None:
    """Returns the highest surcharge that the job could come to pay."""
    found = []
    for grant in grants.ahead(tx):
        if shape.reservation or not grant.is_for(terms.owner.user, terms.account, shape.partitions):
            continue
        if not grant.allows(shape.time_limit_s):
            window = units.format_duration(int(grant.ends_at - grant.starts_at))
            message = f"It asks for more time than the window, so give it --time={window} or less."
        elif size.millicpus > grant.millicpus or size.gpus > grant.gpus:
            message = "It needs more CPUs or GPUs than were granted."
        else:
            found.append(grants.surcharges(tx)[grant.id])
            reading.warnings.append(
                f"If the job starts under {grant.title}, it costs {found[-1].percent}% more until "
                f"{catalog.load(tx).moment(grant.ends_at)}."
            )
            continue
        reading.warnings.append(f"The job cannot go under {grant.title}. {message}")
    if not found:
        return None
    return max(found, key=lambda each: each.adds_s(tx.now, shape.time_limit_s))


def queue_limits(tx: Tx, terms: Terms, shape: Shape) -> list[Limit]:
    return [
        limit
        for limit in versions.in_force(tx).policy.limits
        if limit.queued_jobs is not None
        and any(limit_of(limit).covers(terms.owner, terms.account, n) for n in shape.partitions)
    ]


def check_budgets(tx: Tx, reading: Reading, account: Account, cost: float) -> None:
    """`cost` is the most that the request can be charged: infinite without a time limit."""
    budgets = standing.budgets_by_account(tx)
    for budget in filter(None, map(budgets.get, (account.name, *account.above))):
        left = max(budget.billing_units - budget.spent, 0)
        if left and cost == inf:
            if budget.action == "block":
                message = f"Account {budget.name} has a budget, so the job needs a time limit."
                raise reading.refuse("time_limit_s", f"{message} Give it one with --time.")
        elif cost > left or not left:
            message = f"Account {budget.name} has spent its budget for the {budget.period}."
            if left:
                message = (
                    f"The job may cost {cost:,.0f} billing units, and account {budget.name} has "
                    f"{left:,.0f} left of its budget for the {budget.period}."
                )
            if budget.action == "block":
                raise _forbid(reading, "account", f"{message} Ask for less, or ask its PI.")
            reading.warnings.append(message)


def _qos(reading: Reading, document: Policy, policy: rules.Policy, account: Account) -> str:
    asked = reading.options.qos
    name = asked.strip().lower() if asked else document.default_qos
    if not policy.qos:
        if name != DEFAULT_QOS:
            reading.warn(
                "qos", "This site has no QOS levels, so the job runs at ordinary priority."
            )
        return DEFAULT_QOS
    if bar := access.qos_bar(policy, account, name):
        open_ = [n for n in {DEFAULT_QOS, *policy.qos} if not access.qos_bar(policy, account, n)]
        if bar.kind == "no_qos":
            raise reading.refuse("qos", f"There is no QOS {name}.{suggest(name, open_)}")
        message = f"Account {account.name} may not use QOS {name}.{suggest('', open_)}"
        raise _forbid(reading, "qos", message)
    most_s, options = policy.qos.get(name, rules.ORDINARY).max_time_s, reading.options
    if most_s and (options.time_min_s or options.time_limit_s or 0) > most_s:
        raise reading.refuse(
            "time_limit_s",
            f"This job can never run. QOS {name} allows {units.human_duration(most_s)}. "
            f"Ask for --time={units.format_duration(most_s)}.",
        )
    return name


def _licenses(reading: Reading, document: Policy) -> tuple[tuple[str, int], ...]:
    options = reading.options
    if options.licenses and not document.licenses:
        reading.warn("licenses", "This site counts no licences, so the job does not wait for one.")
        return ()
    asked = reading.parse("licenses", parse_licenses) or ()
    for name, count in asked:
        owned = document.licenses.get(name)
        if owned is None:
            hint = suggest(name, document.licenses)
            raise reading.refuse("licenses", f"There is no licence {name}.{hint}")
        if count > owned.count:
            fix = f"Ask for --licenses={name}:{owned.count}." if owned.count else "Ask an admin."
            has = units.plural(owned.count, f"{name} licence")
            raise reading.refuse("licenses", f"This job can never run. The site has {has}. {fix}")
        if owned.os and options.os not in (None, owned.os):
            raise reading.refuse(
                "licenses",
                f"The {name} licence is good only on {owned.os.title()}, and the job runs on "
                f"{str(options.os).title()}. Drop the licence, or change the OS.",
            )
        options.os = options.os or owned.os
    return asked


def _reservation(
    reading: Reading, site: Catalog, caller: Caller, account: Account, now: datetime
) -> str | None:
    name = reading.options.reservation
    if not name:
        return None
    ahead = {
        each.window.name: each
        for each in site.reservations.values()
        if datetime.fromtimestamp(each.window.ends_at, UTC) > now
    }
    if not ahead:
        message = "This site has no reservations, so the job waits in the ordinary queue."
        reading.warn("reservation", message)
        return None
    open_ = [each.window.name for each in ahead.values() if each.admits(caller.name, account)]
    if name not in ahead:
        raise reading.refuse(
            "reservation", f"There is no reservation {name}.{suggest(name, open_)}"
        )
    if name not in open_:
        whose = (
            "for maintenance" if ahead[name].window.maintenance else "not for you or your account"
        )
        raise _forbid(reading, "reservation", f"Reservation {name} is {whose}. Leave it out.")
    return name


def _forbid(reading: Reading, option: str, message: str) -> Refusal:
    refusal = reading.refuse(option, message)
    return Forbidden(refusal.message, field=refusal.field)
