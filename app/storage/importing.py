"""Takes in a file of readings. A bad row costs only itself, and a repeat changes nothing."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import islice

from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.sizes import UNITS, human_size
from app.formats.storage_files import read_report
from app.formats.storage_report import Hints, Report, Row
from app.formats.units import plural
from app.identity import audit
from app.identity.caller import Caller
from app.inventory import site
from app.platform.database import Database, Tx, chunks
from app.platform.errors import Invalid
from app.storage import changes, paths, readings
from app.storage.layout import Tier
from app.storage.matching import Matcher
from app.storage.schemas import FIRST_YEAR, Imported, ImportOptions, Link, ReadingView, Rejected

SAMPLE_ROWS = 20
MAX_LISTED = 1000

_CHUNK = 20_000
_IMPLAUSIBLE_BYTES = 10**15


@dataclass(frozen=True)
class _Plan:
    result: Imported
    new: dict[str, dict[tuple[str, date], int]]
    """By tier."""
    links: list[Link]


def import_file(
    database: Database, caller: Caller, data: bytes, options: ImportOptions
) -> Imported:
    """Commits in chunks, so that jobs go on meanwhile. One that is cut short can be repeated."""
    caller.require_admin("import storage readings")
    with database.read() as tx:
        zone = site.zone(tx)
    day_first = None if options.dates is None else options.dates == "dmy"
    unit = UNITS[options.unit.lower()] if options.unit else None
    try:
        report = read_report(data, Hints(zone, unit, day_first, options.under))
        with database.read() as tx:
            plan = _plan(tx, report, options)
    except FormatError as error:
        raise Invalid(str(error), field="file") from None
    if options.dry_run or not (plan.result.imported or plan.links):
        return plan.result
    with database.write() as tx:
        changes.lock(tx)
        for tier, new in plan.new.items():
            paths.ensure(tx, tier, {name for name, _ in new})
        for link in plan.links:
            paths.link(tx, caller, link)
        counts = plan.result.model_dump(mode="json", include={"imported", "first_day", "last_day"})
        audit.record(tx, caller, "storage.import", report.kind, **counts)
    for tier, new in plan.new.items():
        for some in chunks(sorted(new.items()), _CHUNK):
            with database.write() as tx:
                readings.record(tx, tier, dict(some), report.kind)
    return plan.result


def _plan(tx: Tx, report: Report, options: ImportOptions) -> _Plan:
    matcher, today = Matcher(tx, options.tier), site.today(tx)
    rows = matcher.one_count(report.rows, options.quota_type)
    notes = [*report.notes]
    if others := len(report.rows) - len(rows):
        notes.append(
            f"Skipped: {plural(others, 'row')} of other types of quota, which count the same bytes "
            "again. Choose the type with --quota-type."
        )
    if any(row.at is None for row in rows):
        notes.append(f"The file has no dates, so these are readings of {options.day or today}.")
    placed = _Placed(report, today)
    usual = matcher.usual_tier(rows)
    for row in rows:
        day = row.at.date() if row.at else options.day or today
        with report.reading(row.line):
            placed.add(*matcher.place(row, day, usual), day, row)
    if placed.superseded:
        notes.append("Of a path's readings on one day, the latest is kept.")
    if report.unit_assumed:
        placed.check_plausible()
    links = [
        Link(tier=path.tier.name, name=name, path=path.name)
        for name, path in matcher.links(rows).items()
    ]
    linked = {(link.tier, link.name) for link in links}
    new, replaced, unchanged, strays = {}, 0, placed.repeats, set()
    for tier, found in placed.rows.items():
        sizes = {key: row.used_bytes for key, row in found.items()}
        before = readings.stored(tx, tier.name, sizes)
        new[tier.name] = {key: used for key, used in sizes.items() if before.get(key) != used}
        replaced += len(new[tier.name].keys() & before.keys())
        unchanged += len(sizes) - len(new[tier.name])
        paths.check_room(tx, len({name for name, _ in found} - tier.paths.keys()))
        for name, day in dict(sorted(found)).items():  # on the last day of each
            if (tier.name, name) not in linked and not tier.holder_of(name, day):
                strays.add(name)
    days = {day for found in placed.rows.values() for _, day in found}
    result = Imported(
        kind=report.kind,
        dry_run=options.dry_run,
        imported=sum(map(len, new.values())),
        replaced=replaced,
        unchanged=unchanged,
        skipped=others + placed.superseded,
        rejected=[Rejected(line=line, cause=cause) for line, cause in sorted(report.rejected)],
        first_day=min(days, default=None),
        last_day=max(days, default=None),
        linked=links,
        unowned=sorted(strays)[:MAX_LISTED],
        sample=placed.sample,
        notes=notes,
    )
    return _Plan(result, new, links)


class _Placed:
    """One row for each tier, path and day."""

    def __init__(self, report: Report, today: date) -> None:
        self._kind = report.kind
        self._latest = today + timedelta(1)  # it may be tomorrow where the file was made
        self.rows: dict[Tier, dict[tuple[str, date], Row]] = defaultdict(dict)
        self.repeats = self.superseded = 0

    def add(self, tier: Tier, name: str, day: date, row: Row) -> None:
        if day > self._latest or day.year < FIRST_YEAR:
            raise FormatError(f"Its date, {day}, is in the future or before {FIRST_YEAR}.")
        earlier = self.rows[tier].setdefault((name, day), row)
        if earlier is row:
            return
        if row.at and earlier.at and row.at != earlier.at:
            self.superseded += 1
            self.rows[tier][name, day] = row if row.at > earlier.at else earlier
        elif earlier.used_bytes == row.used_bytes:
            self.repeats += 1
        else:
            raise FormatError(f"Line {earlier.line} gives {shown(name)} another size on {day}.")

    def check_plausible(self) -> None:
        for tier, found in self.rows.items():
            row = max(found.values(), key=lambda row: row.used_bytes)
            if row.used_bytes > (tier.capacity_bytes or _IMPLAUSIBLE_BYTES):
                raise FormatError(
                    f"Read as KiB, {shown(row.name)} uses {human_size(row.used_bytes)}, which is "
                    "hard to believe. Give --unit B if it is in bytes, or else --unit KiB.",
                    line=row.line,
                )

    @property
    def sample(self) -> list[ReadingView]:
        every = ((tier, *each) for tier, found in self.rows.items() for each in found.items())
        return [
            ReadingView(
                tier=tier.name, path=name, day=day, used_bytes=row.used_bytes, source=self._kind
            )
            for tier, (name, day), row in islice(every, SAMPLE_ROWS)
        ]
