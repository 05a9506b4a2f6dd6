"""The demo's software and templates. All are assumptions, and say so."""

from app.job_templates import library
from app.job_templates.schemas import FieldSpec, NewTemplate
from app.platform.database import Tx
from app.site import setup
from app.software import site_entries
from app.software.schemas import SoftwareSpec


def fill(tx: Tx) -> None:
    admin = setup.caller_named(tx, "admin")
    for name, what, needs in (
        ("blender", "3D rendering", {"os": "windows", "usage": "blender.exe -b SCENE -a"}),
        ("flow-solver", "A licensed solver", {"image": "centos-8", "license": "flow-solver"}),
        ("freesurfer", "Brain imaging", {"image": "centos-8", "usage": "module load freesurfer"}),
        ("pytorch", "Deep learning", {"image": "ubuntu-18.04", "usage": "module load pytorch"}),
    ):
        listed = {"name": name, "description": f"{what}. Synthetic: it is not installed."}
        site_entries.create(tx, admin, SoftwareSpec.model_validate(listed | needs))
    reconstruct = NewTemplate(
        level="lab",
        account="imaging-lab",
        name="reconstruct",
        title="Reconstruct a subject",
        description="A synthetic example of a lab's routine, for simulated nodes.",
        software="freesurfer",
        script='#!/bin/bash\nrecon-all -subjid "$FIELD_SUBJECT" "-$FIELD_STAGE"\n',
        flags=["--job-name=recon-{{subject}}", "--mem=8G", "--time={{time}}"],
        fields=[
            FieldSpec(name="subject", default="sub-001"),
            FieldSpec(name="stage", type="choice", choices=["all", "autorecon1"], default="all"),
            FieldSpec(name="time", type="duration", label="Time limit", default="8h"),
        ],
    )
    library.create(tx, setup.caller_named(tx, "pi"), reconstruct)
    count = NewTemplate(
        name="count",
        title="Count aloud",
        description="A synthetic example that really runs, on this machine.",
        script='#!/bin/bash\nfor n in $(seq "$FIELD_UP_TO"); do echo "$FIELD_WORD $n"; done\n',
        flags=["--partition=local", "--mem=64M", "--time=1"],
        fields=[
            FieldSpec(name="word", default="Step"),
            FieldSpec(name="up_to", type="integer", default="5", min=1, max=1000),
        ],
    )
    library.create(tx, setup.caller_named(tx, "researcher"), count)
