from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from app.platform.schemas import ONE_LINE, Input, Name, Page, example, matching
from app.protocol import MAX_FILES, name_fault
from app.storage.schemas import WrittenSize

MAX_PATH_CHARS = 4096
MAX_SIZE_BYTES = 2**53


def _safe(name: str) -> str:
    if fault := name_fault(name):
        raise ValueError(f"'{name[:80]}' {fault}")
    return name


FolderPattern = Annotated[
    str,
    matching(
        r"(?!.*/\.\.(/|$))/([^{}]|\{lab\}|\{user\}){1,200}",
        "give a full path, in which {lab} and {user} may stand",
    ),
]
SafeName = Annotated[str, AfterValidator(_safe)]
Size = Annotated[int, Field(ge=0, le=MAX_SIZE_BYTES)]


class FilesSpec(Input):
    agents: Annotated[list[Name], Field(max_length=20)] = []
    """The enrolled agents that are trusted with people's folders. Each needs `--serve-files`."""
    folders: Annotated[list[FolderPattern], Field(max_length=20)] = []
    """Offered beside the home folder and the labs' storage, such as `/scratch/{user}`."""
    unshared_partitions: Annotated[list[Name], Field(max_length=1000)] = []
    """Their nodes cannot see people's folders, so every job there is staged."""
    keep_days: Annotated[int, Field(ge=1, le=3650)] = 14
    max_size: WrittenSize = 50 * 10**9
    """Of one upload, one staged input, or one run's results."""
    user_quota: WrittenSize = 200 * 10**9
    """Of all that the server keeps for one user."""

    model_config = example(agents=["login"], folders=["/scratch/{user}"])


class Folder(BaseModel):
    name: str
    path: str


class Folders(Page[Folder]):
    problem: str | None = None
    """Why none of them can be opened now."""


class NewFolder(Input):
    path: Annotated[str, Field(min_length=1, max_length=MAX_PATH_CHARS), ONE_LINE]

    model_config = example(path="~/run-2")


class FileView(BaseModel):
    name: str
    path: str
    kind: Literal["file", "folder", "other"]
    size_bytes: int | None
    modified_at: datetime | None


class Listing(Page[FileView]):
    path: str
    total: int


class ResultListing(Listing):
    staged: bool
    folder: str | None
    """The job's working folder, where storage is shared."""
    note: str | None
    """Why there is nothing, or not everything."""
    skipped: list[str]
    expires_at: datetime | None


class Written(BaseModel):
    path: str
    size_bytes: int
    """Send on from here."""


class UploadedFile(Input):
    name: SafeName
    size_bytes: Size
    executable: bool = False


class NewUpload(Input):
    name: SafeName
    size_bytes: Size | None = None
    """For one file."""
    files: Annotated[list[UploadedFile], Field(min_length=1, max_length=MAX_FILES)] | None = None
    """For a folder. Send their bytes end to end, in this order."""
    executable: bool = False

    model_config = example(name="scene.blend", size_bytes=1048576)

    @model_validator(mode="after")
    def _file_or_folder(self) -> Self:
        if (self.size_bytes is None) == (self.files is None):
            raise ValueError("give size_bytes for a file, or files for a folder")
        if self.files and len({each.name for each in self.files}) < len(self.files):
            raise ValueError("two of the files have the same name")
        return self


class UploadView(BaseModel):
    id: int
    name: str
    input: str
    """What to put in a job's `inputs`."""
    size_bytes: int
    received_bytes: int
    """Send on from here."""
    complete: bool
    expires_at: datetime
