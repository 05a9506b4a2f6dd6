"""What a proposal may change, as one document, and the differences between two of them."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError

from app.formats import hostlist
from app.identity.caller import Caller
from app.inventory import catalog, partitions
from app.inventory.nodes import QUEUE_LOCK
from app.inventory.schemas import PartitionChange, PartitionSpec
from app.platform.database import Tx
from app.platform.errors import Conflict
from app.platform.schemas import invalid
from app.policy import presets, versions
from app.policy.schemas import Policy
from app.scheduling.partitions import remove_partition
from app.storage import changes as storage_changes
from app.storage import tiers
from app.storage.schemas import Basis, NewPrice
from app.trials import wording
from app.trials.schemas import Change


class TierPrice(BaseModel):
    price_per_tb_month: Decimal
    charge: Basis
    free_bytes: int


class Terms(BaseModel):
    policy: Policy
    partitions: dict[str, PartitionChange] = {}
    storage: dict[str, TierPrice] = {}

    def with_policy(self, **settings: Any) -> "Terms":
        return self.model_copy(update={"policy": self.policy.model_copy(update=settings)})

    def with_partition(self, name: str, **settings: Any) -> "Terms":
        changed = self.partitions.get(name, PartitionChange()).model_copy(update=settings)
        return self.model_copy(update={"partitions": self.partitions | {name: changed}})

    def with_max_time(self, name: str, seconds: int) -> "Terms":
        usual = self.partitions[name].default_time_s
        return self.with_partition(
            name, max_time_s=seconds, default_time_s=usual and min(usual, seconds)
        )


def in_force(tx: Tx) -> Terms:
    return Terms(
        policy=versions.in_force(tx).policy,
        partitions={
            spec.name: PartitionChange(**spec.model_dump(exclude={"name"}))
            for spec in partitions.list_specs(tx)
        },
        storage={
            spec.name: TierPrice(
                price_per_tb_month=spec.price_per_tb_month,
                charge=spec.charge,
                free_bytes=spec.free_allowance,
            )
            for spec in tiers.list_specs(tx)
        },
    )


def differences(old: Terms, new: Terms) -> list[Change]:
    return list(_differences([], _plain(old), _plain(new)))


def undoing(changes: Sequence[Change]) -> list[Change]:
    return [_change(each.path, each.after, each.before) for each in changes]


def overwriting(terms: Terms, changes: Sequence[Change]) -> list[Change]:
    """The same ends, from wherever the settings now stand. What has been removed stays so."""
    document = _plain(terms)
    tables = ((each, _table(document, each.path)) for each in changes)
    return [
        _change(each.path, table.get(each.path[-1]), each.after)
        for each, table in tables
        if table is not None
    ]


def conflicts(terms: Terms, changes: Sequence[Change]) -> list[str]:
    """A sentence for each setting that somebody has since given a third value."""
    return _apply(_plain(terms), changes)


def changed(terms: Terms, changes: Sequence[Change]) -> Terms:
    """Every other setting stays as it is now, so no later change is undone."""
    document = _plain(terms)
    if found := _apply(document, changes):
        raise Conflict(" ".join(found))
    document["policy"]["limits"] = [*document["policy"]["limits"].values()]
    try:
        return Terms.model_validate(document)
    except ValidationError as error:
        cause = invalid(error.errors()).message
        raise Conflict(f"It no longer agrees with the other settings: {cause}.") from None


def lock(tx: Tx) -> None:
    tx.lock(QUEUE_LOCK)
    storage_changes.lock(tx)
    tx.lock(versions.LEDGER_LOCK)


def put_in_force(tx: Tx, caller: Caller, changes: Sequence[Change]) -> None:
    """Through the services that an admin would call, each of which audits its part."""
    old = in_force(tx)
    new = changed(old, changes)
    for name, each in new.partitions.items():
        if name not in old.partitions:
            partitions.create_partition(tx, caller, _new_partition(tx, name, each))
        elif fields := {k: v for k, v in each if v != getattr(old.partitions[name], k)}:
            partitions.change_partition(tx, caller, name, PartitionChange(**fields))
    for name, price in new.storage.items():
        if price != old.storage[name]:
            tiers.set_price(tx, caller, name, NewPrice(**price.model_dump()))
    if new.policy != old.policy:
        versions.adopt(tx, caller, new.policy)
    for name in old.partitions.keys() - new.partitions.keys():
        remove_partition(tx, caller, name)


def _new_partition(tx: Tx, name: str, given: PartitionChange) -> PartitionSpec:
    """One that is made of Slurm's nodes can only be Slurm's, and waits for slurm.conf."""
    known = catalog.load(tx).nodes
    members = [known[each] for each in hostlist.expand(given.nodes) if each in known]
    fields = given.model_dump()
    if members and not any(node.systems for node in members):
        fields |= {"manager": "slurm", "dedicated": False}
    return PartitionSpec(name=name, **fields)


def _plain(terms: Terms) -> dict[str, Any]:
    """Limits go by whom they cover, so that a change to one leaves the others alone."""
    document = terms.model_dump(mode="json", exclude_none=True)
    limits: dict[str, Any] = {}
    for limit, plain in zip(terms.policy.limits, document["policy"]["limits"], strict=True):
        scope = presets.limit_of(limit).scope.strip()
        while scope in limits:
            scope += ", again"
        limits[scope] = plain
    document["policy"]["limits"] = limits
    return document


def _change(path: list[str], before: Any, after: Any) -> Change:
    was, becomes = (wording.value(path[-1], each) for each in (before, after))
    setting = wording.setting(path)
    return Change(path=path, before=before, after=after, setting=setting, was=was, becomes=becomes)


def _differences(path: list[str], old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences([*path, key], old.get(key), new.get(key))
    elif old != new:
        yield _change(path, old, new)


def _table(document: dict[str, Any], path: Sequence[str]) -> dict[str, Any] | None:
    """The one that holds the setting."""
    table: dict[str, Any] | None = document
    for name in path[:-1]:
        table = None if table is None else table.get(name)
    return table


def _apply(document: dict[str, Any], changes: Sequence[Change]) -> list[str]:
    found = []
    for each in changes:
        table, key = _table(document, each.path), each.path[-1]
        if table is None:
            found.append(f"{wording.setting(each.path[:-1])} has been removed.")
        elif table.get(key) not in (each.before, each.after):
            now = wording.value(key, table.get(key))
            found.append(f"“{each.setting}” has changed meanwhile, from {each.was} to {now}.")
        elif each.after is None:
            table.pop(key, None)
        else:
            table[key] = each.after
    return list(dict.fromkeys(found))
