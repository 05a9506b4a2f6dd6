"""Sends a user's bytes so that no browser can take them for one of our pages."""

from collections.abc import AsyncIterator
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from app.files.zipping import zipped
from app.platform.errors import Invalid
from app.protocol import name_fault
from app.web.shelves import Opened, Shelf

# Not SVG, which can hold scripts.
_IMAGES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp", "bmp": "bmp"}


class _Download(StreamingResponse):
    def __init__(
        self, opened: Opened, body: AsyncIterator[bytes], media_type: str, headers: dict[str, str]
    ) -> None:
        # The last keeps nginx from holding gigabytes for a slow reader.
        always = {"Cross-Origin-Resource-Policy": "same-origin", "X-Accel-Buffering": "no"}
        super().__init__(body, headers=headers | always, media_type=media_type)
        self._opened = opened

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # also when the reader has gone, which leaves the body unfinished
            await self._opened.close()


def image_type(name: str) -> str | None:
    kind = _IMAGES.get(name.rpartition(".")[2].lower()) if "." in name else None
    return kind and f"image/{kind}"


async def send_file(shelf: Shelf, offset: int = 0, length: int | None = None) -> StreamingResponse:
    opened = await shelf.open_file(offset, length)
    headers = _attachment(shelf.name) | {"Content-Length": str(opened.size_bytes)}
    return _Download(opened, opened.pieces, "application/octet-stream", headers)


async def send_image(shelf: Shelf) -> StreamingResponse:
    """An `img` shows it although it is an attachment."""
    if (media_type := image_type(shelf.name)) is None:
        raise Invalid(f"Only {', '.join(_IMAGES)} files are shown as pictures.", field="path")
    opened = await shelf.open_file()
    headers = _attachment(shelf.name) | {"Content-Length": str(opened.size_bytes)}
    return _Download(opened, opened.pieces, media_type, headers)


async def send_zip(shelf: Shelf) -> StreamingResponse:
    opened = await shelf.open_folder()
    top = "files" if name_fault(shelf.name) else shelf.name
    body = zipped(top, opened.entries, opened.skipped, opened.pieces)
    return _Download(opened, body, "application/zip", _attachment(f"{top}.zip"))


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
