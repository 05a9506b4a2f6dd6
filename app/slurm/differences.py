"""Where Slurm's accounting differs from the site's shares, limits, QOS and reservations."""

import hashlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import select

from app.engine.model import DEFAULT_QOS, Grant
from app.formats import hostlist, units
from app.identity import accounts, standing
from app.identity.caller import Caller
from app.identity.models import users
from app.inventory import catalog, slurm_link
from app.inventory.slurm_link import SLURM
from app.platform.database import Tx
from app.platform.errors import Forbidden
from app.policy import grants, versions
from app.policy.schemas import Limit, Policy, Qos
from app.slurm import asking, conf_export, marks
from app.slurm.schemas import Change, Difference
from app.slurm.terms import ROOT

BOOST = "Boost"
_SACCTMGR = ("sacctmgr", "--immediate")
_USUAL_TOP_PRIORITY = 1000
_RESOURCES = {"cpus": "cpu={:.0f}", "memory_mb": "mem={}M", "gpus": "gres/gpu={}"}
_SETTINGS = {
    ("account", None): ("GrpJobs", "GrpSubmitJobs", "GrpTRES"),
    ("account", "user"): ("MaxJobs", "MaxSubmitJobs", None),
    ("user", None): ("MaxJobs", "MaxSubmitJobs", "GrpTRES"),
    ("qos", None): ("GrpJobs", "GrpSubmitJobs", "GrpTRES"),
    ("qos", "user"): ("MaxJobsPerUser", "MaxSubmitJobsPerUser", "MaxTRESPerUser"),
}
"""For running jobs, queued jobs and resources, by what a limit is on and whom it counts apart."""


class _Holder(NamedTuple):
    kind: str
    name: str
    account: str = ""
    """Of a user."""

    def __str__(self) -> str:
        kind = "QOS" if self.kind == "qos" else self.kind.title()
        return f"{kind} {self.name}" + (self.account and f" in {self.account}")


Settings = dict[tuple[_Holder, str], str]


def difference(tx: Tx, caller: Caller) -> Difference:
    if not caller.sees_all_usage:
        raise Forbidden("Only an admin or the committee may compare the policy with Slurm's.")
    link, theirs = slurm_link.attached(tx), slurm_link.fact(tx, "terms")
    if theirs is None:
        return Difference(as_of=None, changes=[], conf_lines=[], cannot=[])
    ours, policy = versions.in_force(tx).policy, Policy.model_validate(theirs["policy"])
    config = slurm_link.fact(tx, "config")
    has_books = asking.has_accounting(config)
    books = _Books(tx, theirs, config["clustername"]).changes(ours, policy) if has_books else ()
    return Difference(
        as_of=link.settings_at or link.seen_at,
        changes=[*books, *_windows(tx, link.boosts, theirs["accounts"])],
        conf_lines=list(conf_export.lines(tx, ours, policy, config)),
        cannot=[*_unfit_limits(tx, ours), *conf_export.beyond_slurm(tx, ours, config)],
    )


class _Books:
    def __init__(self, tx: Tx, theirs: Mapping[str, Any], cluster: str) -> None:
        self._theirs, self._cluster = theirs, f"cluster={cluster}"
        self._unix = _unix_names(tx)
        every = {each.name: each for each in accounts.list_accounts(tx) if not each.closed}
        lines = standing.load(tx)
        # A lab in which nobody has a Unix account has no business in Slurm.
        staffed = [name for name, each in every.items() if self._unix.keys() & {*each.members}]
        wanted = {*theirs["accounts"], *(n for name in staffed for n in (name, *lines[name].above))}
        ordered = sorted(wanted & every.keys(), key=lambda name: (len(lines[name].above), name))
        self._accounts = {name: every[name] for name in ordered}

    def changes(self, ours: Policy, theirs: Policy) -> Iterator[Change]:
        yield from self._people()
        for name in sorted(ours.qos.keys() - theirs.qos.keys() - {DEFAULT_QOS}):
            users_ = ours.qos[name].allow_accounts
            open_to = [each for each in users_ or [ROOT] if each in (ROOT, *self._accounts)]
            commands = [[*_SACCTMGR, "add", "qos", name]]
            commands += [self._set(_Holder("account", each), f"QOS+={name}") for each in open_to]
            yield _change(f"QOS {name}", "Exists", None, f"for {', '.join(open_to)}", commands)
        top = self._theirs["top_qos_priority"] or _USUAL_TOP_PRIORITY
        is_ranked = theirs.preset not in ("fcfs", "easy") and ours.preset not in ("fcfs", "easy")
        here, there = (self._settings(each, top if is_ranked else 0) for each in (ours, theirs))
        for holder, setting in sorted(here.keys() | there.keys()):
            old, new = there.get((holder, setting)), here.get((holder, setting))
            if old != new and (holder.kind != "qos" or holder.name in (DEFAULT_QOS, *ours.qos)):
                words = _assignments(holder, setting, old, new)
                yield _change(str(holder), setting, old, new, [self._set(holder, *words)])

    def _people(self) -> Iterator[Change]:
        for name, ours in self._accounts.items():
            theirs, holder = self._theirs["accounts"].get(name), _Holder("account", name)
            parent = ours.parent or ROOT
            if theirs is None:
                add = [*_SACCTMGR, "add", "account", f"name={name}", self._cluster]
                add += [f"parent={parent}", f"fairshare={ours.shares}"]
                made = f"under {parent}, with {units.plural(ours.shares, 'share')}"
                yield _change(str(holder), "Exists", None, made, [add])
            else:
                for setting, old, new in (
                    ("Fairshare", str(theirs["shares"]), str(ours.shares)),
                    ("Parent", theirs.get("parent", ROOT), parent),
                ):
                    if old != new:
                        command = self._set(holder, f"{setting}={new}")
                        yield _change(str(holder), setting, old, new, [command])
            known = set((theirs or {}).get("members", ()))
            for user in sorted(self._unix.keys() & {*ours.members} - known):
                add = [*_SACCTMGR, "add", "user", f"name={self._unix[user]}", f"account={name}"]
                member = _Holder("user", user, name)
                yield _change(str(member), "Exists", None, "yes", [[*add, self._cluster]])

    def _settings(self, policy: Policy, top_priority: int) -> Settings:
        found: Settings = {}
        highest = max((each.priority or 0 for each in policy.qos.values()), default=0)
        for name, qos in ({DEFAULT_QOS: Qos()} | policy.qos).items():
            values = {
                "Priority": highest and round(top_priority * (qos.priority or 0) / highest),
                "MaxWall": qos.max_time_s and units.format_duration(-(-qos.max_time_s // 60) * 60),
                "UsageFactor": qos.charge_factor != 1 and f"{qos.charge_factor:g}",
            }
            found |= {(_Holder("qos", name), k): str(v) for k, v in values.items() if v}
        for limit in policy.limits:
            holder = _holder_of(limit)
            if holder is None or not self._is_in_slurm(holder):
                continue
            running, queued, resources = _SETTINGS[holder.kind, limit.each]
            for setting, count in (running, limit.running_jobs), (queued, limit.queued_jobs):
                found |= {} if count is None else {(holder, str(setting)): str(count)}
            amounts = ((form, getattr(limit, name)) for name, form in _RESOURCES.items())
            written = [form.format(amount) for form, amount in amounts if amount is not None]
            found |= {(holder, resources): ",".join(written)} if written and resources else {}
        return found

    def _is_in_slurm(self, holder: _Holder) -> bool:
        if holder.kind == "user":
            return holder.name in self._unix and holder.account in self._accounts
        return holder.kind == "qos" or holder.name in self._accounts

    def _set(self, holder: _Holder, *assignments: str) -> list[str]:
        where = [f"name={self._unix[holder.name] if holder.account else holder.name}"]
        where += [f"account={holder.account}"] if holder.account else []
        where += [] if holder.kind == "qos" else [self._cluster]
        return [*_SACCTMGR, "modify", holder.kind, "where", *where, "set", *assignments]


def _unix_names(tx: Tx) -> dict[str, str]:
    mapped = select(users.c.name, users.c.unix_name).where(users.c.unix_name.is_not(None))
    return {row.name: row.unix_name for row in tx.run(mapped)}


def _holder_of(limit: Limit) -> _Holder | None:
    """None if Slurm has no place for such a limit."""
    match limit.user, limit.account, limit.qos, limit.partition:
        case (None, str(account), None, None):
            holder = _Holder("account", account)
        case (str(user), str(account), None, None):
            holder = _Holder("user", user, account)
        case (None, None, str(qos), None):
            holder = _Holder("qos", qos)
        case _:
            return None
    return holder if (holder.kind, limit.each) in _SETTINGS else None


def _assignments(holder: _Holder, setting: str, old: str | None, value: str | None) -> list[str]:
    if "TRES" in setting:  # a resource that is not named would keep its old limit
        amounts = {each.partition("=")[0]: "-1" for each in (old or "").split(",") if each}
        amounts |= dict(each.split("=") for each in (value or "").split(",") if each)
        return [f"{setting}={','.join(f'{name}={n}' for name, n in amounts.items())}"]
    unset = {"Priority": "0", "UsageFactor": "1"}.get(setting, "-1")
    # For one user the two kinds of limit mean the same, and are read as one.
    twin = [f"{setting.replace('Max', 'Grp')}=-1"] if holder.kind == "user" else []
    return [f"{setting}={value or unset}", *twin]


def _unfit_limits(tx: Tx, policy: Policy) -> Iterator[str]:
    own = {each.name for each in catalog.load(tx).partitions_of("fairgate")}
    for number, limit in enumerate(policy.limits, 1):
        holder = _holder_of(limit)
        has_resources = any(getattr(limit, name) is not None for name in _RESOURCES)
        if holder is None and limit.partition not in own:
            yield (
                f"Limit {number} of the policy does not hold in Slurm, which limits an account, "
                "a user in an account, or a QOS."
            )
        elif holder and has_resources and _SETTINGS[holder.kind, limit.each][2] is None:
            yield f"Of limit {number}, Slurm holds each member only to the number of jobs."


def _windows(tx: Tx, boosts: list[int], in_slurm: Mapping[str, object]) -> Iterator[Change]:
    """Reservations, maintenance and emergencies on Slurm's nodes."""
    site, present = catalog.load(tx), dict(slurm_link.fact(tx, "reservations"))
    theirs = {name for name, node in site.nodes.items() if node.slurm}
    unix = _unix_names(tx)

    def holders(names: frozenset[str], labs: frozenset[str]) -> list[str]:
        below = [n for n, each in standing.load(tx).items() if each.is_in(labs) and n in in_slurm]
        lists = {"Users": sorted(unix[n] for n in names if n in unix), "Accounts": sorted(below)}
        return [f"{key}={','.join(some)}" for key, some in lists.items() if some] or ["Users=root"]

    def members_of(labs: frozenset[str]) -> frozenset[str]:
        below = (e for e in accounts.list_accounts(tx) if standing.load(tx)[e.name].is_in(labs))
        return frozenset(user for each in below for user in each.members)

    def reserve(subject: str, name: str, span: Any, *terms: str) -> Iterator[Change]:
        start, end = (datetime.fromtimestamp(s, UTC) for s in (span.starts_at, span.ends_at))
        nodes = hostlist.fold(span.nodes & theirs)
        if not nodes or end <= tx.now:
            return
        old = present.pop(name, None)
        if old is None or _differs(old, nodes, span, tx.now.timestamp()):
            create = ["scontrol", "create", "reservation", f"ReservationName={name}"]
            create += [f"StartTime={asking.moment(start) if start > tx.now else 'now'}"]
            create += [f"EndTime={asking.moment(end)}", f"Nodes={nodes}", *terms]
            said = f"{nodes}, from {site.moment(span.starts_at)} to {site.moment(span.ends_at)}"
            delete = [["scontrol", "delete", f"ReservationName={name}"]] if old else []
            yield _change(subject, "Reservation", old and old["Nodes"], said, [*delete, create])

    for name, each in site.reservations.items():
        flags = f"Flags=IGNORE_JOBS{',MAINT' * each.window.maintenance}"
        # Here either list lets a job in. Slurm would ask for both.
        people = each.users | members_of(each.accounts) if each.users else each.users
        its = holders(people, frozenset() if each.users else each.accounts)
        yield from reserve(name, marks.RESERVATION_PREFIX + name, each.window, *its, flags)
    for grant in grants.ahead(tx):
        subject = f"Emergency {grant.id} of {grant.account}"
        if grant.kind == "reservation":
            its = holders(grant.users, frozenset([grant.account]))
            # Its jobs find it without naming it, and go on when it ends.
            flags = "Flags=IGNORE_JOBS,MAGNETIC,FLEX,NO_HOLD_JOBS_AFTER"
            yield from reserve(subject, f"{marks.EMERGENCY_PREFIX}{grant.id}", grant, *its, flags)
        elif grant.id not in boosts and _is_for_slurm(tx, grant):
            said = f"its waiting jobs go first, until {site.moment(grant.ends_at)}"
            yield _change(subject, BOOST, None, said, [], emergency=grant.id)
    for name, row in present.items():
        if not name.startswith(marks.EMERGENCY_PREFIX) and int(row["EndTime"]) > tx.now.timestamp():
            delete = ["scontrol", "delete", f"ReservationName={name}"]
            subject = name.removeprefix(marks.RESERVATION_PREFIX)
            yield _change(subject, "Reservation", row["Nodes"], None, [delete])


def _differs(theirs: Mapping[str, str], nodes: str, span: Any, now_s: float) -> bool:
    """One that began before it was applied has a later start in Slurm."""
    moved_s = abs(int(theirs["EndTime"]) - span.ends_at)
    moved_s += abs(max(int(theirs["StartTime"]), now_s) - max(span.starts_at, now_s))
    return bool(moved_s > 60 or hostlist.fold(hostlist.expand(theirs["Nodes"])) != nodes)


def _is_for_slurm(tx: Tx, grant: Grant) -> bool:
    names = [each.name for each in catalog.load(tx).partitions_of(SLURM)]
    return grant.partition is None or grant.partition in names


def _change(
    subject: str,
    setting: str,
    old: str | None,
    new: str | None,
    commands: list[list[str]],
    emergency: int | None = None,
) -> Change:
    key = hashlib.sha256(repr((subject, setting, old, new)).encode()).hexdigest()[:12]
    return Change(
        key=key,
        subject=subject,
        setting=setting,
        in_slurm=old,
        here=new,
        commands=commands,
        emergency_id=emergency,
    )
