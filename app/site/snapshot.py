"""The site as the database holds it, in the terms of a site file."""

import json
from dataclasses import dataclass
from typing import Any

import tomli_w
from pydantic import BaseModel
from sqlalchemy import Text, cast, func, select

from app.directory import site_entries as people
from app.directory.schemas import UserEntry
from app.formats import hostlist, units
from app.formats.policy_text import write_policy
from app.identity.caller import Caller
from app.identity.schemas import AccountSpec
from app.inventory import nodes as node_service
from app.inventory import partitions, site, slurm_link
from app.inventory.models import nodes
from app.inventory.schemas import NodeSpec, PartitionSpec, SiteSpec, SlurmSpec
from app.job_templates import checking
from app.job_templates import site_entries as templates
from app.platform.bulk import among
from app.platform.database import Tx
from app.platform.errors import Refusal
from app.policy import versions
from app.policy.schemas import Policy
from app.site import sections
from app.site.document import FILE_KEYS
from app.software import site_entries as software

# A large site has many nodes of each kind, for which one stands.
_KINDS = (
    select(func.min(nodes.c.id), func.aggregate_strings(nodes.c.name, ","))
    .group_by(nodes.c.service, *(cast(nodes.c[name], Text) for name in NodeSpec.model_fields))
    .order_by(func.min(nodes.c.sort_key))
)
_FIRSTS = select(nodes).where(among(nodes.c.id))


@dataclass(frozen=True)
class Snapshot:
    site: SiteSpec
    slurm: SlurmSpec | None
    nodes: dict[str, NodeSpec]
    retired: set[str]
    partitions: dict[str, PartitionSpec]
    users: dict[str, UserEntry]
    accounts: dict[str, AccountSpec]
    tables: dict[str, BaseModel]
    entries: dict[str, dict[str, BaseModel]]
    policy: Policy


def take_snapshot(tx: Tx) -> Snapshot:
    alike = {first: names.split(",") for first, names in tx.run_grouped(_KINDS)}
    firsts = {row.id: row for row in tx.run_among(_FIRSTS, alike)}
    specs = {first: node_service.spec_of(row) for first, row in firsts.items()}
    return Snapshot(
        site=SiteSpec.model_construct(**site.get_site(tx).model_dump()),
        slurm=slurm_link.spec_of(link) if (link := slurm_link.find(tx)) else None,
        nodes={name: specs[first] for first, names in alike.items() for name in names},
        retired={name for r in firsts.values() if r.service == "retired" for name in alike[r.id]},
        partitions={spec.name: spec for spec in partitions.list_specs(tx)},
        users=people.list_users(tx),
        accounts=people.list_accounts(tx),
        tables={key: each.read(tx) for key, each in sections.TABLES.items()},
        entries={
            key: {spec.name: spec for spec in each.read(tx)}
            for key, each in sections.ENTRIES.items()
        },
        policy=versions.in_force(tx).policy,
    )


def export_site(tx: Tx, caller: Caller) -> str:
    """A site file that would rebuild this site. It holds no password, token or retired node."""
    caller.require_admin("export the site")
    now = take_snapshot(tx)
    alike: dict[str, list[str]] = {}
    shared = {id(spec): spec for spec in now.nodes.values()}
    texts = {key: json.dumps(_entry(spec)) for key, spec in shared.items()}
    for name, spec in now.nodes.items():
        if name not in now.retired:
            alike.setdefault(texts[id(spec)], []).append(name)
    tables = {
        "nodes": [{"names": hostlist.fold(names)} | json.loads(k) for k, names in alike.items()],
        "partitions": [_entry(spec) for spec in now.partitions.values()],
        # The role is always written, since the user `admin` is otherwise taken to be one.
        "users": [_entry(spec) | {"role": spec.role} for spec in now.users.values()],
        "accounts": [_entry(spec) for spec in now.accounts.values()],
        **{key: [*map(_entry, specs.values())] for key, specs in now.entries.items()},
    }
    parts = [tomli_w.dumps({"site": now.site.model_dump()})]
    parts += [tomli_w.dumps({"slurm": now.slurm.model_dump()})] if now.slurm else []
    parts += [tomli_w.dumps({key: e}) for key, spec in now.tables.items() if (e := _entry(spec))]
    faults = _faults(tx)
    parts += [
        _written(kind, each, faults.get((kind, each.get("name", ""))))
        for kind, entries in tables.items()
        for each in entries
    ]
    parts.append(write_policy(now.policy.model_dump(mode="json")))
    return "\n".join(parts)


def export_policy(policy: Policy) -> str:
    """Its tables of a site file, without the settings that are at their defaults."""
    settings = policy.model_dump(mode="json", exclude_defaults=True)
    return write_policy({"preset": policy.preset} | settings)


def in_file_terms(fields: dict[str, Any]) -> dict[str, Any]:
    def written(field: str, value: Any) -> Any:
        if field in FILE_KEYS and isinstance(value, int):
            return (units.format_memory if field.endswith("_mb") else units.format_duration)(value)
        return value

    return {FILE_KEYS.get(field, field): written(field, value) for field, value in fields.items()}


def _faults(tx: Tx) -> dict[tuple[str, str], str]:
    """Why an entry would now be refused, since something that it names has changed or gone."""
    faults = {}
    for application in software.list_specs(tx):
        try:
            software.check_license(tx, application)
        except Refusal as refusal:
            faults["software", application.name] = refusal.message
    for template in templates.list_specs(tx):
        try:
            checking.check(tx, template)
        except Refusal as refusal:
            faults["templates", template.name] = refusal.message
        if ("software", template.software or "") in faults:
            faults["templates", template.name] = f"Its software, {template.software}, is left out."
    return faults


def _written(kind: str, entry: dict[str, Any], fault: str | None) -> str:
    """A table inside the entry needs the entry's kind in its heading."""
    as_lines = "\r" not in entry.get("script", "")  # which would turn CRLF into LF
    inner = tomli_w.dumps({kind: entry}, multiline_strings=as_lines).removeprefix(f"[{kind}]\n")
    text = f"[[{kind}]]\n{inner}"
    if fault:
        lines = f"Left out until it is mended. {fault}\n{text}".removesuffix("\n").split("\n")
        return "".join(f"# {line}\n" for line in lines)
    return text


def _entry(spec: BaseModel) -> dict[str, Any]:
    fields = in_file_terms(spec.model_dump(mode="json", exclude_defaults=True))
    first = ("name", "nodes", "cpus", "memory")
    return {key: fields[key] for key in first if key in fields} | fields
