"""Every option that sbatch has: how it is spelled, and what reads its value."""

from enum import Enum, auto
from typing import NamedTuple

from app.formats import sbatch_values as slurm
from app.formats import values
from app.formats.constraints import parse_constraint
from app.formats.errors import FormatError
from app.formats.hostlist import count_names
from app.formats.messages import closest, shown
from app.formats.moments import check_moment
from app.formats.reading import Reader


class Takes(Enum):
    NOTHING = auto()
    OPTIONAL = auto()  # only when attached, as in --nice=5
    TEXT = auto()  # any text, so nothing in it is mended
    VALUE = auto()
    QUANTITY = auto()  # a unit may follow after a space


class Option(NamedTuple):
    name: str
    takes: Takes
    read: Reader


_READERS: dict[Takes, dict[str, Reader]] = {
    Takes.NOTHING: {
        "hold": values.constant("hold", True),
        "no-requeue": values.constant("requeue", False),
        "ignore-pbs": lambda text, warn: {},
    },
    Takes.OPTIONAL: {
        "exclusive": slurm.read_exclusive,
        "nice": slurm.read_nice,
        "requeue": slurm.read_requeue,
    },
    Takes.TEXT: {
        "chdir": values.path("workdir"),
        "comment": values.free_text("comment"),
        "error": values.path("error"),
        "job-name": values.free_text("name", values.MAX_NAME_CHARS),
        "output": values.path("output"),
    },
    Takes.VALUE: {
        "account": values.identifier("account"),
        "array": values.read_array,
        "constraint": values.checked("constraint", parse_constraint),
        "cpus-per-gpu": values.count("cpus_per_gpu", "number of CPUs", values.MAX_CPUS),
        "cpus-per-task": slurm.read_cpus,
        "dependency": slurm.read_dependency,
        "exclude": values.checked("exclude_nodes", count_names),
        "export": values.read_export,
        "gpus": slurm.gpus("gpus_per_job"),
        "gpus-per-node": slurm.gpus("gpus"),
        "gpus-per-task": slurm.gpus("gpus_per_task"),
        "gres": slurm.read_gres,
        "image": values.identifier("image"),
        "interpreter": slurm.read_interpreter,
        "licenses": values.identifier("licenses"),
        "mail-type": slurm.read_mail_type,
        "mail-user": values.identifier("mail_user"),
        "nodelist": values.checked("node_list", count_names),
        "nodes": slurm.read_nodes,
        "ntasks": values.count("tasks", "number of tasks", values.MAX_TASKS),
        "ntasks-per-node": values.count("tasks_per_node", "number of tasks", values.MAX_CPUS),
        "open-mode": slurm.read_open_mode,
        "os": lambda text, warn: {"os": values.bounded(text).lower()},
        "partition": slurm.read_partitions,
        "qos": values.identifier("qos"),
        "reservation": values.identifier("reservation"),
        "signal": slurm.read_signal,
        "tres-per-task": slurm.read_tres_per_task,
    },
    Takes.QUANTITY: {
        "begin": values.checked("begin", check_moment),
        "deadline": values.checked("deadline", check_moment),
        "mem": slurm.memory("memory_mb"),
        "mem-per-cpu": slurm.memory("memory_per_cpu_mb"),
        "mem-per-gpu": slurm.memory("memory_per_gpu_mb"),
        "time": slurm.duration("time_limit_s"),
        "time-min": slurm.duration("time_min_s"),
        "tmp": slurm.memory("tmp_mb"),
    },
}

_WITHOUT_EFFECT = {
    Takes.NOTHING: """
        consolidate-segments contiguous external help overcommit oversubscribe parsable quiet
        reboot share spread-job spread-segments stepmgr test-only usage use-min-nodes verbose
        version wait
    """,
    Takes.OPTIONAL: "get-user-env no-kill oom-kill-step propagate resv-ports",
    Takes.TEXT: """
        acctg-freq batch bb bbf cluster-constraint clusters container container-id container-type
        context core-spec cores-per-socket cpu-freq delay-boot distribution export-file extra
        extra-node-info gid gpu-bind gpu-freq gpus-per-socket gres-flags hint input
        kill-on-invalid-dep mcs-label mem-bind mem-update mincpus network nodefile ntasks-per-core
        ntasks-per-gpu ntasks-per-socket ntasks-per-tres power prefer priority profile resources
        segment sockets-per-node switches thread-spec threads-per-core tres-bind uid
        wait-all-nodes wckey wrap
    """,
}

_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node", "workdir": "chdir"}

# An abbreviation that Slurm 22.05 accepts keeps its meaning, so these are tried second.
_NOT_IN_22_05 = frozenset(
    """
    consolidate-segments container-id container-type external extra image interpreter mem-update
    oom-kill-step os resources resv-ports segment share spread-segments stepmgr tres-bind
    tres-per-task workdir
    """.split()  # noqa: SIM905
)

_LETTERS = """
    A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency
    e:error F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters
    m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec
    s:oversubscribe t:time V:version v:verbose W:wait w:nodelist x:exclude
"""

# Words from other schedulers and from habit, which no spelling distance would find.
_USUALLY_MEANS = {
    "cores": "cpus-per-task",
    "cpu": "cpus-per-task",
    "cpus": "cpus-per-task",
    "email": "mail-user",
    "gpu": "gpus",
    "memory": "mem",
    "name": "job-name",
    "ncpus": "cpus-per-task",
    "node": "nodes",
    "ntask": "ntasks",
    "project": "account",
    "queue": "partition",
    "walltime": "time",
}

LONG = {
    name: Option(f"--{name}", takes, read)
    for takes, readers in _READERS.items()
    for name, read in readers.items()
} | {
    name: Option(f"--{name}", takes, values.no_effect(f"--{name}"))
    for takes, names in _WITHOUT_EFFECT.items()
    for name in names.split()
}
LONG |= {alias: LONG[name] for alias, name in _ALIASES.items()}
SHORT = {pair[0]: LONG[pair[2:]] for pair in _LETTERS.split()}


def effective_options() -> list[str]:
    """The long names of those that change a job."""
    return [f"--{name}" for readers in _READERS.values() for name in readers]


def abbreviated_by(name: str) -> list[Option]:
    """The options that a name could stand for: one if it is spelled out or unambiguous."""
    if name in LONG:
        return [LONG[name]]
    matches = [full for full in LONG if name and full.startswith(name)]
    older = [full for full in matches if full not in _NOT_IN_22_05]
    return list(dict.fromkeys(LONG[full] for full in sorted(older or matches)))


def find_long(name: str, line: int | None) -> Option:
    options = abbreviated_by(name)
    if len(options) == 1:
        return options[0]
    tidy = name.lower().replace("_", "-")
    guess = _USUALLY_MEANS.get(tidy) or (None if options else closest(tidy, LONG))
    if guess:
        advice = f"Did you mean --{guess}?"
    elif options:
        advice = f"Did you mean {' or '.join(option.name for option in options[:6])}?"
    else:
        advice = "Check its spelling, or remove it."
    problem = "is ambiguous" if options else "is not an sbatch option"
    raise FormatError(f"{shown('--' + name)} {problem}. {advice}", line=line)
