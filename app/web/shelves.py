"""Files that a request may read: in a folder that an agent opens, or kept by the server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from anyio import to_thread
from starlette.concurrency import iterate_in_threadpool

from app.files import folders, results
from app.files.folders import Place
from app.files.results import KeptFile, Results
from app.files.schemas import FileView, Listing, ResultListing, Written
from app.identity.caller import Caller
from app.platform.errors import Invalid, NotFound
from app.platform.schemas import number_cursor
from app.protocol import Entry, FileAnswer, name_fault
from app.web import file_relay
from app.web.context import Context


async def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Opened:
    """It must be closed."""

    entries: Sequence[Entry]
    size_bytes: int
    pieces: AsyncIterator[bytes]
    skipped: Sequence[str] = ()
    close: Callable[[], Awaitable[None]] = _nothing


@dataclass(frozen=True)
class Shelf:
    """One path in a user's folders or, with `of_job`, among a job's results."""

    context: Context
    path: str
    """As the caller writes it."""
    place: Place | None
    inner: str
    """As the agent takes it."""
    of_job: Results | None = None

    @property
    def name(self) -> str:
        if not self.path and self.of_job:
            return f"job-{self.of_job.label.replace(':', '-')}"
        name = self.path.rpartition("/")[2]
        return "home" if self.path == folders.HOME else name

    async def list(self, limit: int, cursor: str | None) -> Listing:
        start = number_cursor(cursor) if cursor else 0
        if self.place and not self.place.patterns:
            found = await self._ask("list", self.inner, offset=start, length=limit)
            entries, total = found.entries, found.total
        else:
            level = _top_level(await self._under())
            entries, total = level[start : start + limit], len(level)
        return Listing(
            items=[self._view(each) for each in entries],
            next=str(start + limit) if start + limit < total else None,
            path=self.path,
            total=total,
        )

    async def open_file(self, offset: int = 0, length: int | None = None) -> Opened:
        if self.place:
            wanted: dict[str, Any] = {
                "offset": offset,
                "length": length,
                "patterns": list(self.place.patterns),
            }
            relay = await file_relay.begin(self.context, self.place, "read", self.inner, **wanted)
            size = _span(sum(each.size_bytes for each in relay.answer.entries), offset, length)
            return Opened(relay.answer.entries, size, relay.pieces(size), close=relay.close)
        for each in self._kept:
            if each.entry.name == self.path:
                size = _span(each.entry.size_bytes, offset, length)
                part = KeptFile(
                    replace(each.entry, size_bytes=size), each.blob_key, each.offset + offset
                )
                return Opened([each.entry], size, iterate_in_threadpool(self._read([part])))
        raise self._missing()

    async def open_folder(self) -> Opened:
        if self.place is None:
            files = [each for each in self._kept if self._holds(each.entry)]
            if not files:
                raise self._missing()
            entries, skipped = await self._under(), self.of_job.skipped if self.of_job else []
            size = sum(each.size_bytes for each in entries)
            return Opened(entries, size, iterate_in_threadpool(self._read(files)), skipped)
        patterns = list(self.place.patterns)
        relay = await file_relay.begin(
            self.context, self.place, "pack", self.inner, patterns=patterns
        )
        found = relay.answer
        if not found.is_folder:
            await relay.close()
            raise Invalid(f"{self.path} is a file. Download it as it is.", field="path")
        size = sum(each.size_bytes for each in found.entries)
        return Opened(found.entries, size, relay.pieces(size), found.skipped, relay.close)

    async def write(self, data: bytes, offset: int, *, more: bool, replace: bool) -> Written:
        self._check_name()
        done = await self._ask("write", self.inner, data, offset=offset, more=more, replace=replace)
        return Written(path=self.path, size_bytes=done.total)

    async def make_folder(self) -> None:
        self._check_name()
        await self._ask("make_folder", self.inner)

    @property
    def _kept(self) -> Sequence[KeptFile]:
        return self.of_job.files if self.of_job else []

    async def _ask(
        self, kind: str, path: str, data: bytes | None = None, **more: object
    ) -> FileAnswer:
        assert self.place is not None
        return await file_relay.ask(self.context, self.place, kind, path, data, **more)

    async def _under(self) -> Sequence[Entry]:
        """The results below this path, named from it."""
        entries: Sequence[Entry] = [each.entry for each in self._kept]
        if self.place:
            entries = (await self._ask("pack", "", length=0, patterns=self.place.patterns)).entries
        cut = len(self.path) + 1 if self.path else 0
        found = [replace(each, name=each.name[cut:]) for each in entries if self._holds(each)]
        if self.path and not found:
            raise self._missing()
        return found

    def _holds(self, entry: Entry) -> bool:
        return not self.path or entry.name.startswith(f"{self.path}/")

    def _read(self, files: Sequence[KeptFile]) -> Iterator[bytes]:
        for entry, key, offset in files:
            yield from self.context.blobs.read(key, offset, offset + entry.size_bytes)

    def _missing(self) -> NotFound:
        note = self.of_job and not self._kept and self.of_job.note
        return NotFound(note or f"The job's results have no {self.path[:200]}.", field="path")

    def _check_name(self) -> None:
        if fault := name_fault(f"in/{self.name}") if self.inner else "is one of your folders":
            raise Invalid(f"{self.path[:200]} {fault}.", field="path")

    def _view(self, entry: Entry) -> FileView:
        is_file = entry.kind in ("file", "program")
        return FileView(
            name=entry.name,
            path=f"{self.path}/{entry.name}" if self.path else entry.name,
            kind="file" if entry.kind == "program" else entry.kind,
            size_bytes=entry.size_bytes if is_file else None,
            modified_at=datetime.fromtimestamp(entry.modified_s, UTC) if entry.modified_s else None,
        )


async def of_user(context: Context, caller: Caller, path: str) -> Shelf:
    def find() -> Shelf:
        with context.database.read() as tx:
            place, inner = folders.place_of(tx, caller, path, context.settings.node_silence_s)
        return Shelf(context, folders.full(path), place, inner)

    return await to_thread.run_sync(find)


async def of_job(context: Context, caller: Caller, reference: str, path: str) -> Shelf:
    def find() -> Shelf:
        with context.database.read() as tx:
            silence_s = context.settings.node_silence_s
            found = results.locate(tx, context.blobs, caller, reference, silence_s)
        inner = folders.clean(path).lstrip("/")
        return Shelf(context, inner, found.place, inner, found)

    return await to_thread.run_sync(find)


async def list_results(shelf: Shelf, limit: int, cursor: str | None) -> ResultListing:
    found = shelf.of_job
    assert found is not None
    try:
        listing = await shelf.list(limit, cursor)
    except file_relay.WholeHome as refusal:
        found = replace(found, place=None, note=refusal.message)
        listing = Listing(items=[], path=shelf.path, total=0)
    return ResultListing(
        **dict(listing),
        staged=found.staged,
        folder=found.folder,
        note=found.note,
        skipped=found.skipped,
        expires_at=found.expires_at,
    )


def _span(size_bytes: int, offset: int, length: int | None) -> int:
    left = max(size_bytes - offset, 0)
    return left if length is None else min(left, length)


def _top_level(entries: Sequence[Entry]) -> list[Entry]:
    level = {}
    for entry in entries:
        name, is_deeper, _ = entry.name.partition("/")
        level[name] = Entry(name, 0, entry.modified_s, "folder") if is_deeper else entry
    return sorted(level.values(), key=lambda each: (each.kind != "folder", each.name.casefold()))
