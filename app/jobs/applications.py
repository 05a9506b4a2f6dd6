"""Gives a request the OS, image and licence of the software that it names."""

from collections.abc import Collection

from app.formats.licenses import parse_licenses
from app.formats.windows_scripts import KINDS
from app.inventory.catalog import slug
from app.jobs.reading import Reading, read
from app.platform.database import Tx
from app.platform.errors import Invalid, NotFound
from app.software import site_entries
from app.software.schemas import SoftwareSpec


def lay_on(tx: Tx, reading: Reading) -> None:
    """Doing it twice changes nothing more."""
    if not reading.request.software:
        return
    try:
        spec = site_entries.require(tx, reading.request.software)
    except NotFound as error:
        raise Invalid(error.message, field="software") from None
    _set_os(reading, spec)
    _set_image(reading, spec)
    _add_license(reading, spec)


def hold_to(tx: Tx, reading: Reading, changed: Collection[str]) -> None:
    """For a job that exists. The rest stays as it was set, whatever the software needs by now."""
    name = reading.request.software
    if not name or (spec := site_entries.find(tx, name)) is None:
        return
    if "os" in changed:
        reading.options.os = reading.options.os or spec.os  # there is no script to read anew
        _set_os(reading, spec)
    if "image" in changed:
        _set_image(reading, spec)
    if "licenses" in changed:
        _add_license(reading, spec)


def _set_os(reading: Reading, spec: SoftwareSpec) -> None:
    options, needs = reading.options, f"{spec.name} runs on {spec.os.title()}"
    if options.os not in (None, spec.os):
        asked = f"the job asks for {str(options.os).title()}"
        raise reading.refuse("os", f"{needs}, and {asked}. Drop the OS, or the software.")
    if options.interpreter and spec.os == "linux":
        kind = f"the script is {KINDS[options.interpreter]}, which needs Windows"
        raise Invalid(f"{needs}, and {kind}. Change the script or the software.", field="software")
    if spec.os == "windows" and not (options.os or options.interpreter):
        # The OS decides what a backslash in a directive means, and what runs the script.
        anew = read(reading.request.model_copy(update={"os": "windows"}))
        reading.options, reading.lines, reading.warnings = anew.options, anew.lines, anew.warnings
    reading.options.os = spec.os


def _set_image(reading: Reading, spec: SoftwareSpec) -> None:
    asked = reading.options.image
    if spec.image and asked and slug(asked) != slug(spec.image):
        raise reading.refuse(
            "image",
            f"{spec.name} needs the image {spec.image}, and the job asks for {asked}. "
            "Drop the image, or the software.",
        )
    reading.options.image = spec.image or asked


def _add_license(reading: Reading, spec: SoftwareSpec) -> None:
    asked = dict(reading.parse("licenses", parse_licenses) or ())
    if spec.license and asked.get(spec.license, 0) < spec.seats:
        asked[spec.license] = spec.seats
        reading.options.licenses = ",".join(f"{name}:{count}" for name, count in asked.items())
        reading.lines.pop("licenses", None)  # so that Slurm is told of it too
