import pytest

from app.formats.errors import FormatError
from app.formats.options import Options
from app.formats.script import read_script

TORQUE = """\
#PBS -N wing
#PBS -q batch -A cfd
#PBS -l nodes=2:ppn=4:gpus=1:ib,mem=16gb
#PBS -lwalltime=1:02:03:04
#PBS -t 1-10%2
#PBS -o logs/$PBS_JOBNAME.${PBS_JOBID} -j oe
#PBS -m abe -M ada@example.org
#PBS -V -v CASE=7, MESH
cd $PBS_O_WORKDIR
"""
PBS_PRO = """\
#!/bin/bash
#PBS -P cfd
#PBS -l select=2:ncpus=8:mpiprocs=4:ompthreads=2:mem=16GB:ngpus=1:gpu_type=A100
#PBS -l place=scatter:excl
#PBS -l walltime=00:10:30
#PBS -J 0-8:2
#PBS -W depend=afterok:12.server:13[].server,afterany:14[2]
mpirun ./wing
"""


def test_a_torque_script_is_read() -> None:
    script = read_script(TORQUE)
    assert script.options == {
        "name": "wing",
        "partition": "batch",
        "account": "cfd",
        "nodes": 2,
        "tasks_per_node": 4,
        "gpus": 1,
        "constraint": "ib",
        "memory_mb": 8192,
        "time_limit_s": 93_784,
        "array": "1-10%2",
        "output": "logs/%x.%j",
        "mail_type": "BEGIN,END,FAIL",
        "mail_user": "ada@example.org",
        "export": "ALL,CASE=7,MESH",
    }
    assert (script.warnings, script.lines["memory_mb"]) == ((), 3)


def test_a_pbs_pro_script_is_read() -> None:
    script = read_script(PBS_PRO)
    assert script.options == {
        "account": "cfd",
        "nodes": 2,
        "tasks_per_node": 4,
        "cpus_per_task": 2,
        "memory_mb": 16_384,
        "gpus": 1,
        "gpu_type": "a100",
        "exclusive": True,
        "time_limit_s": 630,
        "array": "0-8:2",
        "dependency": "afterok:12,afterok:13,afterany:14_2",
    }
    assert script.warnings == ()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-l walltime=3600", {"time_limit_s": 3600}),
        ("-l walltime = 2h", {"time_limit_s": 7200}),
        ("-l procs=8,mem=8gb", {"tasks": 8, "memory_per_cpu_mb": 1024}),
        ("-l pmem=128mw", {"memory_per_cpu_mb": 1024}),
        ("-l mem=2097152,file=1gb", {"memory_mb": 2, "tmp_mb": 1024}),
        ("-l ncpus=4,ngpus=1", {"cpus_per_task": 4, "gpus": 1}),
        ("-l nodes=n1:ppn=2+n2:ppn=2", {"nodes": 2, "tasks_per_node": 2, "node_list": "n1,n2"}),
        ("-l select=ncpus=8", {"nodes": 1, "cpus_per_task": 8}),
        (
            "-l select=4:ncpus=2:mem=1gb,place=pack",
            {"nodes": 1, "tasks_per_node": 4, "cpus_per_task": 2, "memory_mb": 4096},
        ),
        (
            "-l select=64:ncpus=2:mem=1gb:ngpus=1,place=free",
            {"tasks": 64, "cpus_per_task": 2, "memory_per_cpu_mb": 512, "gpus_per_task": 1},
        ),
        ("-l feature=ib:avx,naccesspolicy=singlejob", {"constraint": "ib&avx", "exclusive": True}),
        ("-o out/ -e err.^array_index^", {"output": "out/%x.o%j", "error": "err.%a"}),
        ("-e both.log -j eo", {"output": "both.log"}),
        ("-d /work -hV", {"workdir": "/work", "hold": True, "export": "ALL"}),
        ("-w /work -r n -m n", {"workdir": "/work", "requeue": False, "mail_type": "NONE"}),
        ("-v A=1\n#PBS -v B", {"export": "A=1,B"}),
        ("-a 1630", {"begin": "16:30"}),
        ("-a 01311630.15", {"begin": "01/31-16:30:15"}),
        ("-a 3001311630", {"begin": "2030-01-31T16:30"}),
        ("-p -10", {"nice": 10}),
        ("-W depend=afterokarray:7[]", {"dependency": "afterok:7"}),
        ("\u2013N wing", {"name": "wing"}),
    ],
)
def test_plain_requests_are_read_without_a_warning(flags: str, options: Options) -> None:
    script = read_script(f"#PBS {flags}\nls\n")
    assert (script.options, script.warnings) == (options, ())


@pytest.mark.parametrize(
    ("flags", "warning", "options"),
    [
        ("-l walltime=24:00", "24 min", {"time_limit_s": 1440}),
        ("-l walltime=60", "1 min", {"time_limit_s": 60}),
        ("-l waltime=1:00:00", "Did you mean walltime?", {}),
        ("-l cput=1:00:00", '"cput=1:00:00" has no effect', {}),
        ("-l mem=4000", "means bytes", {"memory_mb": 1}),
        ("-l vmem=1gb", "real memory", {"memory_mb": 1024}),
        ("-l mem=1gb,pmem=1gb", "-l pmem has no effect", {"memory_mb": 1024}),
        ("-l procs=4,ncpus=4", "-l ncpus has no effect", {"tasks": 4}),
        ("-l nodes=1:gpus=1:shared", '"shared"', {"nodes": 1, "gpus": 1}),
        ("-l nodes=1:ppn=2+2:ppn=4", "the most", {"nodes": 3, "tasks_per_node": 4}),
        ("-l nodes=2,place=pack", "gets 2 nodes", {"nodes": 2}),
        ("-l select=1:model=bro", '"model=bro"', {"nodes": 1}),
        (
            "-l select=1:ncpus=8:mpiprocs=3",
            "each task gets 2",
            {"nodes": 1, "tasks_per_node": 3, "cpus_per_task": 2},
        ),
        ("-l place=group=rack", '"group=rack"', {}),
        ("-q batch@head", '"head"', {"partition": "batch"}),
        ("-o head:/logs/x", '"head"', {"output": "/logs/x"}),
        ("-o a -e b -j oe", "-e has no effect", {"output": "a"}),
        ("-A cfd -P wing", "-P has no effect", {"account": "cfd"}),
        ("-W group_list=cfd", "group_list", {}),
        ("-k oe", "-k has no effect", {}),
        ("-p 10", "only lower", {}),
        ("-S /bin/tcsh", "the #! line", {}),
    ],
)
def test_nothing_is_dropped_in_silence(flags: str, warning: str, options: Options) -> None:
    script = read_script(f"#!/bin/bash\n#PBS {flags}\nls\n")
    [sentence] = script.warnings
    assert sentence.startswith("Line 2: ")
    assert warning in sentence
    assert script.options == options


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("-l walltime=soon", "hours:minutes:seconds"),
        ("-l nodes=0", "number of nodes"),
        ("-l nodes=1:ppn=x", "ppn"),
        ("-l nodes=1 walltime=1:00:00", "commas"),
        ("-l select=2:mem=lots", "not a size"),
        ("-l", "needs a value"),
        ("-j x", "oe, eo or n"),
        ("-m x", "mail events"),
        ("-a 2561", "hhmm"),
        ("-W depend=beforeok:1", "not a kind of dependency"),
        ("--time=10", "Did you mean #SBATCH?"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix(flags: str, advice: str) -> None:
    with pytest.raises(FormatError) as refusal:
        read_script(f"#!/bin/bash\n#PBS {flags}\nls\n")
    assert refusal.value.line == 2
    assert advice in str(refusal.value)


def test_pbs_wins_over_sbatch_and_says_so() -> None:
    script = read_script("#PBS -l mem=2gb\n#SBATCH --mem-per-cpu=1G -c 2\nls\n")
    assert script.options == {"memory_mb": 2048, "cpus_per_task": 2}
    assert script.lines == {"memory_mb": 1, "cpus_per_task": 2}
    assert script.warnings == (
        "Line 2: --mem-per-cpu is overridden by #PBS -l mem on line 1. Keep only one.",
    )


def test_a_script_can_ask_for_its_pbs_lines_to_be_ignored() -> None:
    script = read_script("#PBS -l nodes=nonsense=\n#SBATCH --ignore-pbs\nls\n")
    assert script.options == {}
    assert script.warnings == ("Line 1: The #PBS lines are ignored, as --ignore-pbs asks.",)
