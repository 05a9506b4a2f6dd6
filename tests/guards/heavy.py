"""Input within every limit, on which a careless reader takes quadratic time or gigabytes."""

from app.cli.shims import flags
from app.formats.pbs_in_slurm import with_pbs_variables
from app.formats.slurm_conf import Line
from app.formats.slurm_jobs import read_holdings
from app.formats.storage_files import read_report
from app.formats.storage_report import Hints
from app.site.from_slurm import associations, draft


def first_line_of_many_shells():
    script = "#!" + " sh" * 300_000
    assert with_pbs_variables(script) == script


def gpus_forged_by_a_job_name():
    line = "   Nodes=n1 CPU_IDs=0-999999999 Mem=1 GRES=gpu(IDX:0-999999999)\n"
    assert len(read_holdings("JobId=7 JobName=\n" + line * 15)[7]) == 15


def pages_of_vast_with_an_escaped_key():
    page = rb'{"r\u0065sults":[],"path":"/a","used_capacity":1,"a":"%s"}' % (b'\\"' * 200)
    assert len(read_report(page * 10_000, Hints()).rows) == 10_000


def command_line_of_many_ids():
    ids = [*map(str, range(200_000))]
    assert flags.read("scancel", "", ids, words=True).words == ids


def dump_of_many_accounts():
    made = draft.Draft({"accounts": [{"name": f"a{n}"} for n in range(10_000)]})
    lines = [Line(1, "parent", "a0", {}), *[Line(2, "user", "root", {})] * 50_000]
    associations.add_associations(made, lines)
    assert made.rejected == []


HEAVY = {
    each.__name__: each
    for each in (
        *(first_line_of_many_shells, gpus_forged_by_a_job_name, pages_of_vast_with_an_escaped_key),
        *(command_line_of_many_ids, dump_of_many_accounts),
    )
}
