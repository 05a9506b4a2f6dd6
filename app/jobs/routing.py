"""Chooses the partitions that a job waits in."""

from app.engine.model import Shape
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.inventory.slurm_link import SLURM
from app.jobs import fitting, shaping
from app.jobs.fitting import Fit, Misfit
from app.jobs.reading import Reading
from app.jobs.terms import Terms
from app.platform.errors import suggest


def slurm_partitions(reading: Reading, site: Catalog) -> list[Partition]:
    """None, unless the job is for Slurm."""
    if not site.attached or reading.options.os == "windows" or reading.options.interpreter:
        return []
    chosen = _named(reading, site) or [each for each in site.partitions.values() if each.default]
    if not chosen and not site.partitions_of("fairgate"):
        chosen = site.partitions_of(SLURM)[:1]
    return chosen if all(each.manager == SLURM for each in chosen) else []


def partitions_for(
    reading: Reading, site: Catalog, needs: Shape, terms: Terms
) -> list[tuple[Partition, Fit]]:
    """The named partitions that the job fits or, with none named, the first of all that it does."""
    options = reading.options
    named = _named(reading, site)
    names = [each.name for each in named]
    candidates = named or site.partitions_of("fairgate")
    for each in candidates or site.partitions_of(SLURM):
        if each.manager == SLURM:
            message = f"{each.name} is Slurm's. It takes only Linux jobs, sent to Slurm's alone."
            raise reading.refuse("partition", message)
    if not candidates:
        raise reading.refuse(
            "partition", "This site has no partition yet. An admin can add one in Settings."
        )
    fits: list[tuple[Partition, Fit]] = []
    for partition in candidates:
        # Several partitions share one shape, whose defaults come from the first that fits.
        together = [*(each for each, _ in fits), partition]
        found = fitting.fit(site, shaping.shape_of(needs, options, together), partition)
        if (
            found
            and terms.admits(partition.name)
            and not terms.limit_passed(partition.name, found.size)
        ):
            fits.append((partition, found))
            if not names:
                break
    if not fits:
        if reading.trial:
            raise reading.refuse("partition", "This job fits no partition.")
        misfits = [_misfit(reading, site, needs, terms, each) for each in candidates]
        nearest = max(misfits, key=lambda misfit: misfit.nearness)
        where = (
            "This job fits no partition. " if len(candidates) > 1 else "This job can never run. "
        )
        raise reading.refuse(nearest.option, where + nearest.message)
    if names:
        for name in sorted(set(names) - {partition.name for partition, _ in fits}):
            reading.warn("partition", f"The job does not fit in {name}, so it will not wait there.")
    elif not candidates[0].default:
        if len(candidates) > 1:
            reading.warnings.append(
                f"No partition was named, so the job goes to {fits[0][0].name}."
            )
    elif fits[0][0] is not candidates[0]:
        why = _misfit(reading, site, needs, terms, candidates[0]).message.partition(". ")[0]
        reading.warnings.append(
            f"The job goes to {fits[0][0].name}, because it does not fit in the default "
            f"partition, {candidates[0].name}. {why.removesuffix('.')}."
        )
    return fits


def _named(reading: Reading, site: Catalog) -> list[Partition]:
    listed = (name.strip() for name in (reading.options.partition or "").split(","))
    names = dict.fromkeys(filter(None, listed))
    for name in names:
        if name not in site.partitions:
            hint = suggest(name, site.partitions)
            raise reading.refuse("partition", f"There is no partition {name}.{hint}")
    return [site.partitions[name] for name in names]


def _misfit(
    reading: Reading, site: Catalog, needs: Shape, terms: Terms, partition: Partition
) -> Misfit:
    if not terms.admits(partition.name):
        hint = suggest("", filter(terms.admits, site.partitions))
        message = f"Account {terms.account.name} may not use {partition.name}.{hint}"
        return Misfit(-1.5, "partition", message)
    found = fitting.fit(site, shaping.shape_of(needs, reading.options, [partition]), partition)
    if found and (passed := terms.limit_passed(partition.name, found.size)):
        return Misfit(4, None, passed)
    return fitting.misfit(site, needs, reading, partition)
