"""Chooses the partitions that a job waits in."""

from app.engine.model import Shape
from app.inventory.catalog import Catalog
from app.inventory.models import Partition
from app.jobs import fitting, shaping
from app.jobs.fitting import Fit, Misfit
from app.jobs.reading import Reading
from app.jobs.terms import Terms
from app.platform.errors import suggest


def partitions_for(
    reading: Reading, site: Catalog, needs: Shape, terms: Terms
) -> list[tuple[Partition, Fit]]:
    """The named partitions that the job fits or, with none named, the first of all that it does."""
    options = reading.options
    names = [name.strip() for name in (options.partition or "").split(",") if name.strip()]
    for name in names:
        if name not in site.partitions:
            hint = suggest(name, site.partitions)
            raise reading.refuse("partition", f"There is no partition {name}.{hint}")
    if not site.partitions:
        raise reading.refuse(
            "partition", "This site has no partition yet. Ask an admin to add one."
        )
    candidates = [site.partitions[name] for name in dict.fromkeys(names or site.partitions)]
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
