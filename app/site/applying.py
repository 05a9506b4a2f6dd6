"""Makes the database agree with a site file, through the same services that REST calls.

An entry in the file is the whole truth about the thing that it names. What the file does not name
is kept: removing something is never a side effect.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import BaseModel

from app.directory import mapping
from app.directory import site_entries as people
from app.directory.schemas import UserEntry
from app.formats import hostlist
from app.identity import accounts, users
from app.identity.caller import Caller
from app.identity.schemas import AccountSpec, UserSpec
from app.inventory import catalog, nodes, partitions, site, slurm_link
from app.inventory.schemas import PartitionChange, SiteSpec, SlurmSpec
from app.platform.database import Tx
from app.platform.errors import Forbidden, Refusal
from app.policy import references, versions
from app.scheduling import occupancy
from app.site import checks, sections
from app.site.cautions import cautions
from app.site.document import FILE_KEYS, Place, SiteFile, policy_place
from app.site.snapshot import Snapshot, in_file_terms, take_snapshot


class Difference(BaseModel):
    kind: str
    name: str
    action: Literal["add", "change"]
    before: dict[str, Any]
    after: dict[str, Any]


class Applied(BaseModel):
    differences: list[Difference] = []
    kept: list[str] = []
    """What the site has and the file does not name."""
    warnings: list[str] = []


def apply_site_file(tx: Tx, caller: Caller, file: SiteFile) -> Applied:
    """To see the difference alone, call this and roll the transaction back."""
    caller.require_admin("apply a site file")
    tx.lock(nodes.QUEUE_LOCK)
    work = _Application(tx, caller, file, take_snapshot(tx))
    work.apply_site()
    work.apply_nodes()
    work.apply_partitions()
    work.apply_people()
    work.apply_rules()
    work.apply_links()
    work.applied.warnings += cautions(file, catalog.load(tx))
    return work.applied


def apply_policy_file(tx: Tx, caller: Caller, file: SiteFile) -> Applied:
    """Applies the file's policy alone. One that changes nothing makes no new version."""
    caller.require_admin("change the policy")
    work = _Application(tx, caller, file, take_snapshot(tx))
    work.apply_policy()
    return work.applied


class _Application:
    def __init__(self, tx: Tx, caller: Caller, file: SiteFile, now: Snapshot) -> None:
        self.tx, self.caller, self.file, self.now = tx, caller, file, now
        self.wanted = file.document
        self.applied = Applied()
        self._to_link: list[tuple[int, UserEntry]] = []

    def apply_site(self) -> None:
        if (spec := self.wanted.site) and self._differs("site", spec.name, self.now.site, spec):
            site.change_site(self.tx, self.caller, SiteSpec(**spec.model_dump()))
        if (slurm := self.wanted.slurm) and self._differs("slurm", "link", self.now.slurm, slurm):
            slurm_link.configure(self.tx, self.caller, SlurmSpec(**slurm.model_dump()))

    def apply_nodes(self) -> None:
        seen: set[str] = set()
        for index, (entry, names) in enumerate(checks.node_entries(self.file)):
            seen.update(names)
            spec = entry.spec()
            alike: dict[str, list[str]] = {}
            for name in names:
                old = self.now.nodes.get(name)
                alike.setdefault(old.model_dump_json() if old else "", []).append(name)
            with self._blaming("nodes", index):
                nodes.check_names(names)
                for some in alike.values():
                    old = self.now.nodes.get(some[0])
                    if self._differs("node", hostlist.fold(some), old, spec):
                        save = occupancy.change_nodes if old else nodes.create_nodes
                        save(self.tx, self.caller, some, spec)
        if retired := seen & self.now.retired:
            self.applied.warnings.append(
                f"Node {hostlist.fold(retired)} stays retired. Resume it to put it back in service."
            )
        if absent := self.now.nodes.keys() - seen - self.now.retired:
            self.applied.kept.append(f"node {hostlist.fold(absent)}")

    def apply_partitions(self) -> None:
        entries = self.wanted.partitions
        self._note_names("partitions", self.now.partitions)
        checks.check_one_default(self.file)
        for index, entry in enumerate(entries):
            spec, old = entry.spec(), self.now.partitions.get(entry.name)
            spec.nodes = hostlist.fold(set(hostlist.expand(spec.nodes)) - self.now.retired)
            if old and spec.manager == slurm_link.SLURM:  # what is not stated is Slurm's to say
                unstated = [name for name in partitions.SET_BY_SLURM if not getattr(spec, name)]
                spec = spec.model_copy(update={name: getattr(old, name) for name in unstated})
            with self._blaming("partitions", index):
                if not self._differs("partition", spec.name, old, spec):
                    continue
                if old:
                    change = PartitionChange(**spec.model_dump(exclude={"name"}))
                    partitions.change_partition(self.tx, self.caller, spec.name, change)
                else:
                    partitions.create_partition(self.tx, self.caller, spec)

    def apply_people(self) -> None:
        """Users come before the accounts that list them, and get their default accounts after."""
        declared = {spec.name: spec for spec in self.wanted.users}
        listed = {name for spec in self.wanted.accounts for name in (*spec.members, *spec.pis)}
        self._note_names("users", self.now.users.keys() - listed)
        self._note_names("accounts", self.now.accounts)
        for name in sorted((listed | declared.keys()) - self.now.users.keys()):
            users.create_user(self.tx, self.caller, UserSpec(name=name))
            if name not in declared:
                self._differs("user", name, None, UserSpec(name=name))
        for index, spec in self._parents_first():
            homed = {user.name for user in declared.values() if user.default_account == spec.name}
            named = {
                "members": sorted({*spec.members, *spec.pis, *homed}),
                "pis": sorted({*spec.pis}),
            }
            spec, old = spec.model_copy(update=named), self.now.accounts.get(spec.name)
            if old:
                old = old.model_copy(
                    update={"members": sorted(old.members), "pis": sorted(old.pis)}
                )
            with self._blaming("accounts", index):
                if not self._differs("account", spec.name, old, spec):
                    continue
                if old:
                    people.change_account(self.tx, self.caller, spec, old)
                else:
                    accounts.create_account(self.tx, self.caller, spec)
        self._apply_users()

    def _apply_users(self) -> None:
        # Admins first, so that handing the role from one user to another never leaves none.
        for index, user in sorted(enumerate(self.wanted.users), key=lambda e: e[1].role != "admin"):
            if user.name == "admin" and "role" not in user.model_fields_set:
                user = user.model_copy(update={"role": "admin"})
            old = self.now.users.get(user.name)
            user = self._keeping_an_admin(people.as_meant(user, old), old)
            with self._blaming("users", index):
                if self._differs("user", user.name, old, user):
                    people.change_user(self.tx, self.caller, user, old)
                    self._to_link.append((index, user))

    def _keeping_an_admin(self, user: UserEntry, old: UserEntry | None) -> UserEntry:
        """A site whose admins all come from a group has none until one of them signs in."""
        rules = self.wanted.sign_in.groups if self.wanted.sign_in else []
        steps_down = old and old.role == "admin" and (user.role != "admin" or user.disabled)
        if not steps_down or not any(rule.role == "admin" for rule in rules):
            return user
        if not mapping.is_last_admin(self.tx, users.require(self.tx, user.name)):
            return user
        self.applied.warnings.append(
            f"{user.name} stays an admin, since there is no other yet. Apply the file again once "
            "one has signed in."
        )
        return user.model_copy(update={"role": "admin", "disabled": False})

    def apply_links(self) -> None:
        for index, user in self._to_link:
            with self._blaming("users", index):
                people.link_user(self.tx, self.caller, user, self.now.users.get(user.name))

    def apply_rules(self) -> None:
        self.apply_policy()  # which has the licences that software names
        for key, entries in sections.ENTRIES.items():
            present, kind = self.now.entries[key], key.removesuffix("s").replace("_", " ")
            self._note_names(key, present)
            for index, spec in enumerate(getattr(self.wanted, key)):
                with self._blaming(key, index):
                    if self._differs(kind, spec.name, present.get(spec.name), spec):
                        entries.save(self.tx, self.caller, spec)
        for key, table in sections.TABLES.items():
            spec = getattr(self.wanted, key)
            with self._blaming(key):
                if spec and self._differs("settings", key, self.now.tables[key], spec):
                    table.save(self.tx, self.caller, spec)

    def apply_policy(self) -> None:
        policy = self.wanted.policy
        if policy is None:
            return
        try:
            references.check(self.tx, policy)
        except Refusal as refusal:
            name, _, message = refusal.message.partition(": ")
            place = policy_place(name)
            if isinstance(place[-1], int):  # of a limit, the key is the kind of thing it names
                place += (message.removeprefix("there is no ").split()[0],)
            raise self.file.refuse(place, message) from None
        if self._differs("policy", policy.preset, self.now.policy, policy):
            versions.adopt(self.tx, self.caller, policy)

    def _parents_first(self) -> list[tuple[int, AccountSpec]]:
        parents: Mapping[str, str | None] = {
            spec.name: spec.parent for spec in (*self.now.accounts.values(), *self.wanted.accounts)
        }
        depths = checks.account_depths(self.file, parents)
        zone = site.zone(self.tx)
        specs = [entry.spec(zone) for entry in self.wanted.accounts]
        return sorted(enumerate(specs), key=lambda each: depths[each[1].name])

    def _differs(self, kind: str, name: str, old: BaseModel | None, new: BaseModel) -> bool:
        """Whether the file changes a thing. If it does, records how."""
        before = old.model_dump(mode="json") if old else {}
        after = new.model_dump(mode="json", exclude_defaults=old is None)
        after = {field: value for field, value in after.items() if value != before.get(field)}
        if old and not after:
            return False
        self.applied.differences.append(
            Difference(
                kind=kind,
                name=name,
                action="change" if old else "add",
                before=in_file_terms({field: before[field] for field in after if old}),
                after=in_file_terms({k: v for k, v in after.items() if old or k != "name"}),
            )
        )
        return True

    def _note_names(self, table: str, present: Iterable[str]) -> None:
        """Refuses a name that is given twice, and notes those that are not given."""
        given = checks.by_name(self.file, table)
        kind = table.removesuffix("s").replace("_", " ")
        self.applied.kept += [f"{kind} {name}" for name in sorted(present) if name not in given]

    @contextmanager
    def _blaming(self, *entry: str | int) -> Iterator[None]:
        try:
            yield
        except Forbidden:
            raise
        except Refusal as refusal:
            key = FILE_KEYS.get(refusal.field or "", refusal.field)
            place: Place = (*entry, key) if key else entry
            raise self.file.refuse(place, refusal.message.removeprefix(f"{key}: ")) from None
