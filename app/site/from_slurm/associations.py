"""Accounts, users and their limits, from `sacctmgr dump`."""

from collections import defaultdict
from collections.abc import Sequence

from app.formats import sacct_values
from app.formats.counts import parse_count
from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.slurm_conf import Line
from app.identity.schemas import UserSpec
from app.platform.errors import Invalid
from app.policy.schemas import MAX_LIMITS, Limit
from app.site.document import AccountEntry
from app.site.from_slurm import rules
from app.site.from_slurm.draft import Draft, Entry

_ROOT = "root"
_AS_PARENT = ("parent", "2147483647")
_SCOPE = ("each", "user", "account", "partition", "qos")
_NOT_CARRIED = (
    *("GrpTRESMins", "GrpTRESRunMins", "GrpWall", "MaxTRESPerJob", "MaxTRESPerNode"),
    *("MaxTRESMinsPerJob", "MaxTRESPerAccount", "MaxJobsPerAccount", "MaxSubmitJobsPerAccount"),
)
_NOT_OF_PEOPLE = (*_NOT_CARRIED, "MaxWallDurationPerJob", "DefaultQOS")
_NOT_OF_CLUSTER = (
    *_NOT_OF_PEOPLE,
    "GrpJobs",
    "GrpSubmitJobs",
    "GrpTRES",
    "MaxJobs",
    "MaxSubmitJobs",
)


def add_associations(draft: Draft, lines: Sequence[Line]) -> None:
    parent: str | None = _ROOT
    people: dict[tuple[str, str], set[str]] = defaultdict(set)
    for line in lines:
        with draft.reading(line):
            if line.kind == "cluster":
                parent = _ROOT
                draft.note_unused(line, _NOT_OF_CLUSTER)
            elif line.kind == "parent":
                parent = line.name
            elif line.kind == "qos":
                rules.add_qos(draft, line)
                draft.note_unused(line, _NOT_CARRIED)
                _add_limits(draft, line, {"qos": line.name.lower()})
            elif line.kind not in ("account", "user"):
                continue
            elif parent != _ROOT and not draft.has("accounts", parent):
                raise FormatError(f"No line before it makes its parent, {shown(parent or '')}.")
            elif line.kind == "account":
                _add_account(draft, line, None if parent == _ROOT else parent)
            elif line.name != _ROOT and parent:
                _add_user(draft, line, parent, people)
    for (account, role), names in people.items():
        if draft.has("accounts", account):
            entry = draft.entry("accounts", account)
            draft.named["accounts"][account] = entry | {
                role: sorted({*entry.get(role, ()), *names})
            }
    for entry in draft.named["users"].values():
        if entry["name"] not in people.get((entry.get("default_account", ""), "members"), ()):
            kept = draft.present["users"].get(entry["name"], {}).get("default_account")
            entry.pop("default_account", None)
            entry |= {"default_account": kept} if kept else {}


def _add_account(draft: Draft, line: Line, parent: str | None) -> None:
    shares = line.values.get("fairshare") or line.values.get("shares", "1")
    if shares.lower() in _AS_PARENT:
        draft.note("Accounts with Fairshare=parent are given one share", line.name)
        shares = "1"
    description = line.values.get("description", "")
    settings = {
        "parent": parent,
        "shares": parse_count(shares, "number of shares", least=0, most=2**31 - 1),
        "description": description[:200] if description not in ("", line.name) else None,
        "closed": None,
    }
    draft.put("accounts", AccountEntry, line.name, settings)
    draft.note_unused(line, _NOT_OF_PEOPLE)
    _add_limits(draft, line, {"account": line.name})


def _add_user(
    draft: Draft, line: Line, account: str, people: dict[tuple[str, str], set[str]]
) -> None:
    values, entry = line.values, draft.entry("users", line.name)
    settings: Entry = {"default_account": values.get("defaultaccount", account)}
    # One that an import of history made has no Unix account, and was never enabled.
    if "unix_name" not in entry and entry.get("role", "researcher") == "researcher":
        settings |= {"unix_name": line.name, "disabled": None}
    draft.put("users", UserSpec, line.name, settings)
    if values.get("adminlevel", "none").lower() != "none":
        draft.note("Slurm's operators and administrators are not made admins", line.name)
    for each in filter(None, values.get("coordinator", "").split(",")):
        people[each, "pis"].add(line.name)
    if account == _ROOT:
        draft.note("There is no account root, so these users are not in it", line.name)
        return
    people[account, "members"].add(line.name)
    if values.get("fairshare", "1").lower() not in ("1", *_AS_PARENT):
        draft.note("Members have no shares of their own here", line.name)
    draft.note_unused(line, _NOT_OF_PEOPLE)
    if "partition" in values:
        draft.note("Users who were tied to a partition may use all of their account's", line.name)
    else:
        _add_limits(draft, line, {"user": line.name, "account": account})


def _add_limits(draft: Draft, line: Line, scope: Entry) -> None:
    values = {key: value for key, value in line.values.items() if value not in ("", "-1")}

    def caps(*keys: str) -> Entry:
        jobs, submitted, tres = (values.get(key, "") for key in keys)
        amounts = dict(each.partition("=")[::2] for each in tres.lower().split(",") if each)
        amounts = {name: amount for name, amount in amounts.items() if amount != "-1"}
        size = sacct_values.of_tres(amounts.items())
        for name in amounts:
            if name.partition(":")[0] not in ("cpu", "mem", "gres/gpu"):
                draft.note(f"Limits on {name} are not carried over", line.name)
        found = {"running_jobs": jobs or None, "queued_jobs": submitted or None, "cpus": size.cpus}
        found |= {
            "memory_mb": size.memory_mb,
            "gpus": 0 if amounts.get("gres/gpu") == "0" else size.gpus,
        }
        return {key: value for key, value in found.items() if value is not None}

    together, each = (
        caps("grpjobs", "grpsubmitjobs", "grptres"),
        caps("maxjobs", "maxsubmitjobs", ""),
    )
    each |= caps("maxjobsperuser", "maxsubmitjobsperuser", "maxtresperuser")
    apart = [(scope, together), (scope | {"each": "user"}, each)]
    for whose, most in [(scope, together | each)] if "user" in scope else apart:
        if most:
            limit = Limit.model_validate(whose | most).model_dump(exclude_none=True)
            others = draft.policy.get("limits", ())
            kept = [old for old in others if any(old.get(k) != limit.get(k) for k in _SCOPE)]
            if limit not in others:
                draft.policy["limits"] = [*kept, limit]
            if len(kept) >= MAX_LIMITS:
                message = f"Line {line.number}: That makes over {MAX_LIMITS:,} limits, the most."
                raise Invalid(f"{message} Set them on accounts or on a QOS.", field="file")
