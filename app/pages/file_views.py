"""What the pages of a user's folders and of a job's results have in common."""

import codecs
from typing import Any, Literal

from anyio import to_thread
from fastapi import Request, Response

from app.formats.sizes import human_size
from app.pages.forms import Form
from app.pages.rendering import render
from app.web import downloads
from app.web.context import context_of
from app.web.shelves import Shelf

How = Literal["view", "content", "image", "zip"]

ROWS_SHOWN = 200
MAX_TEXT_BYTES = 256 << 10
MAX_IMAGE_BYTES = 50 * 10**6


async def show(request: Request, template: str, form: Form | None = None, **facts: Any) -> Response:
    def work() -> Response:
        with context_of(request).database.read() as tx:
            return render(request, tx, template, form, human_size=human_size, **facts)

    return await to_thread.run_sync(work)


def trail(path: str, top: tuple[str, str]) -> list[tuple[str, str]]:
    """The name and path of each folder from `top` down, and then of `path` itself."""
    steps = [top]
    for part in filter(None, path.removeprefix(top[1]).split("/")):
        steps.append((part, f"{steps[-1][1]}/{part}" if steps[-1][1] or path[0] == "/" else part))
    return steps


async def open_as(request: Request, shelf: Shelf, how: How, **facts: Any) -> Response:
    if how != "view":
        send = {"content": downloads.send_file, "image": downloads.send_image}
        return await send.get(how, downloads.send_zip)(shelf)
    is_image = downloads.image_type(shelf.name) is not None
    opened = await shelf.open_file(0, 0 if is_image else MAX_TEXT_BYTES)
    try:
        start = b"".join([piece async for piece in opened.pieces])
    finally:
        await opened.close()
    size_bytes = sum(each.size_bytes for each in opened.entries)
    return await show(
        request,
        "file.html",
        name=shelf.name,
        at=shelf.path,
        size_bytes=size_bytes,
        shown_bytes=len(start),
        picture=is_image and size_bytes <= MAX_IMAGE_BYTES,
        text=None if is_image else _as_text(start),
        **facts,
    )


def _as_text(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes it
        return data.decode("utf-16", errors="replace")
    return None if b"\0" in data else data.decode("utf-8-sig", errors="replace")
