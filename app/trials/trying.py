"""Runs a trial: today's rules first, and then each option against them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial

from app.formats.units import plural
from app.identity import accounts
from app.platform.database import Database, Tx
from app.platform.errors import Invalid
from app.policy import references, versions
from app.policy.prices import Prices
from app.trials import baseline, costs, findings, history, machines, terms, workload
from app.trials.costs import Books
from app.trials.machines import Setup
from app.trials.options import TODAY, Bench, Option, known_partition
from app.trials.questions import access, emergency, order, partitions, storage
from app.trials.replaying import Replay, figures_by, figures_of, replay
from app.trials.schemas import TOPICS, Change, NewTrial, Outcome, Result
from app.trials.terms import Terms
from app.trials.workload import LENGTHS, SIZES, Placed

Progress = Callable[[float, str], object]

_READING = 0.05
"""Its part of the progress."""
_OPTIONS: dict[str, Callable[[Bench], Iterable[Option]]] = {
    "access": access.options,
    "fairness": order.fairness,
    "emergency": emergency.options,
    "max_time": partitions.max_time,
    "quick_queue": partitions.quick_queue,
    "hardware": partitions.hardware,
}
_OVER_LIMIT = {
    "split": "is split into pieces that run one after another, as if it saved its work at no cost",
    "cut": "is stopped at the limit, and never finishes",
    "refuse": "is not run at all",
}


def check(tx: Tx, asked: NewTrial) -> None:
    """Refuses what can be seen to fail without reading the jobs."""
    least, most = TOPICS[asked.question].bounds
    if not all(least <= each <= most for each in asked.values or ()):
        raise Invalid(f"Each value must be from {least:,} to {most:,}.", field="values")
    if asked.question == "storage":
        storage.period_of(tx, asked)
        return
    if asked.question == "policy":
        terms.changed(terms.in_force(tx), _edits(tx, asked))
    if asked.account:
        accounts.named_in(tx, asked.account, "account")
    survey, now = history.survey(tx, asked), terms.in_force(tx)
    if asked.partition:
        inferred = machines.is_inferred(asked, now, survey.partitions)
        known_partition(asked.partition, survey.partitions if inferred else now.partitions)


def answer(database: Database, asked: NewTrial, progress: Progress) -> Result:
    """It reads one snapshot, and holds no transaction while it replays."""
    with database.read() as tx:
        if asked.question == "storage":
            return storage.answer(tx, asked)
        survey = history.survey(tx, asked)
        in_slurm = baseline.is_slurms(tx, survey.partitions)
        site = baseline.setup(tx, in_slurm=in_slurm)
        pasts = history.read(
            tx, asked, survey, lambda p: progress(p * _READING, "Reading the jobs")
        )
        inferred = machines.is_inferred(asked, site.terms, survey.partitions)
        owners, own_labs = (each.owner for each in pasts), asked.history != "imported"
        books = costs.books(tx, survey.period.months, owners, own_labs=own_labs)
        version = versions.in_force(tx).version
        options_of = _OPTIONS.get(asked.question) or partial(
            order.edited, changes=_edits(tx, asked)
        )
    setup = machines.inferred(site, pasts) if inferred else site
    jobs = workload.place(survey, pasts, setup)
    if not jobs.jobs:
        message = "No job of the period fits this site. Replay on a machine inferred from them."
        raise Invalid(message, field="machine")
    if asked.question == "emergency":
        jobs = emergency.marked(jobs, *emergency.window_of(jobs, asked))

    def run(option: Option, start: float, share: float) -> Replay:
        def told(part: float) -> None:
            progress(start + part * share, f"Replaying: {option.label}")

        told(0)
        placed = option.jobs or jobs.jobs
        return replay(placed, option.setup, asked.over_limit, survey.period.end_s, told)

    # The options are not known until today's rules have been replayed.
    first = (1 - _READING) / (1 + max(len(asked.sweep), 2))
    today = Option(TODAY, setup)
    as_it_is = run(today, _READING, first)
    bench = Bench(asked, site, setup, jobs, books, as_it_is, [baseline.ASSUMPTION] * in_slurm)
    options = [each for each in options_of(bench) if _differs(each, setup)]
    outcomes = [_outcome(today, jobs.jobs, as_it_is, books)]
    share = (1 - _READING - first) / max(len(options), 1)
    for number, option in enumerate(options):
        same = _schedules_alike(option, setup)
        found = as_it_is if same else run(option, _READING + first + number * share, share)
        outcomes.append(_outcome(option, jobs.jobs, found, books))
    return _result(bench, outcomes, version)


def _edits(tx: Tx, asked: NewTrial) -> list[Change]:
    """What was edited, so that what others have changed meanwhile is kept."""
    if asked.policy is None:
        raise Invalid("Give the policy to try.", field="policy")
    known = {each.version: each.policy for each in versions.history(tx)}
    if (version := asked.policy_version or max(known)) not in known:
        raise Invalid(f"The policy has no version {version}.", field="policy_version")
    references.check(tx, asked.policy)
    if changes := terms.differences(Terms(policy=known[version]), Terms(policy=asked.policy)):
        return changes
    raise Invalid("That is today's policy. Change something in it first.")


def _differs(option: Option, today: Setup) -> bool:
    return bool(option.changes) or option.setup != today


def _schedules_alike(option: Option, today: Setup) -> bool:
    def unpriced(setup: Setup) -> Setup:
        return setup.under(setup.terms.with_policy(prices=Prices()))

    return option.jobs is None and unpriced(option.setup) == unpriced(today)


def _outcome(option: Option, jobs: Sequence[Placed], found: Replay, books: Books) -> Outcome:
    policy = option.setup.terms.policy
    for_use, tables = books.for_use(policy, found.used), []
    for place, fees in enumerate((books.in_fees(policy.prices), {}, {})):
        amounts = defaultdict(Fraction, fees)
        for groups, amount in for_use.items():
            amounts[groups[place]] += amount
        table = figures_by((job.groups[place] for job in jobs), found.fates)
        for name in table.keys() | amounts.keys():
            table.setdefault(name, figures_of([])).cost = books.rounded(amounts[name])
        tables.append(table)
    labs, sizes, lengths = tables
    overall = figures_of(found.fates)
    overall.cost = sum((each.cost for each in labs.values()), books.rounded(0))
    return Outcome(
        label=option.label,
        changes=list(option.changes),
        caveat=option.caveat,
        overall=overall,
        labs=labs,
        sizes={name: sizes[name] for name in SIZES if name in sizes},
        lengths={name: lengths[name] for name in LENGTHS if name in lengths},
        not_run=dict(found.causes.most_common()),
    )


def _result(bench: Bench, outcomes: list[Outcome], version: int) -> Result:
    jobs, currency, question = bench.workload, bench.books.currency, bench.asked.question
    findings.compare(outcomes, currency)
    fidelity = findings.fidelity(jobs.jobs, bench.baseline.fates)
    said = [*findings.about_waits(outcomes)]
    if len(outcomes) == 1:
        said = ["There was nothing to compare with today's rules.", *bench.assumptions]
    elif question == "access":
        said = [*findings.about_money(outcomes, currency), *said]
    elif question == "emergency":
        row = next(lab for lab in outcomes[0].labs if lab.endswith(emergency.URGENT))
        said = [*findings.about_urgent_jobs(outcomes, row)]
    return Result(
        findings=[*said, fidelity.sentence],
        first_day=jobs.period.first_day,
        last_day=jobs.period.last_day,
        currency=currency,
        policy_version=version,
        machine=bench.setup.described(),
        options=outcomes,
        best=None if question == "emergency" else findings.best(outcomes),
        fidelity=fidelity,
        adapted=dict(jobs.adapted.most_common()),
        left_out=dict(jobs.left_out.most_common()),
        assumptions=[*bench.assumptions, *_assumptions(bench)],
    )


def _assumptions(bench: Bench) -> Iterator[str]:
    yield (
        "A job that asked for more time than a limit allows asks for the limit. "
        f"One that needs longer {_OVER_LIMIT[bench.asked.over_limit]}."
    )
    yield (
        "People submit the same jobs at the same moments, whatever the rules, and each takes as "
        "long as it did. A job that waited for another arrives when it was really released."
    )
    yield (
        "The cluster starts empty, with no past use. No node fails, and there is no maintenance, "
        "reservation or spent budget. Only each job's last run is replayed."
    )
    if bench.setup.inferred:
        yield (
            "The history does not say what its cluster was. Each of its partitions is given like "
            "nodes of its own, enough for its busiest moment, and memory never runs out."
        )
    if count := bench.workload.without_limit:
        yield (
            f"For {plural(count, 'job')} with no recorded time limit, the run time stands for it. "
            "That tells the scheduler more than it really knew."
        )
    yield "Costs are what the replay would be charged, with today's members. Nobody is billed."
