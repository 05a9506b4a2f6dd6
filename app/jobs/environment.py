"""The variables that tell a script about its job, under the names that real scripts read."""

import math
from collections.abc import Sequence

from app.engine.model import Allocation
from app.formats import hostlist
from app.jobs.schemas import ResolvedJob
from app.platform.database import Record


def task_count(asked: int | None, job_gpus: int | None, held: Sequence[Allocation]) -> int:
    """A node that is there for its GPUs alone holds a task's CPUs, and adds no task."""
    if asked and job_gpus and asked < len(held):
        return asked
    return sum(each.tasks for each in held)


def job_variables(attempt: Record, job: ResolvedJob, held: Sequence[Allocation]) -> dict[str, str]:
    first = held[0]
    node_list = first.node if len(held) == 1 else hostlist.fold(each.node for each in held)
    tasks = task_count(job.tasks, job.gpus_per_job, held)
    # SLURM_JOBID is left out on purpose: with it, Open MPI takes this for Slurm and aborts.
    variables: dict[str, object] = {
        "FAIRGATE_JOB_ID": attempt.job_id,
        "FAIRGATE_JOB_LABEL": attempt.label,
        "FAIRGATE_NODE_SLOTS": ",".join(f"{each.node}:{each.tasks}" for each in held),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, first.gpu_indexes)),
        "SLURM_JOB_ID": attempt.job_id,
        "SLURM_JOB_NAME": attempt.name,
        "SLURM_JOB_ACCOUNT": attempt.account,
        "SLURM_JOB_PARTITION": attempt.partition,
        "SLURM_JOB_NODELIST": node_list,
        "SLURM_NODELIST": node_list,
        "SLURM_JOB_NUM_NODES": len(held),
        "SLURM_NNODES": len(held),
        "SLURM_NTASKS": tasks,
        "SLURM_NTASKS_PER_NODE": job.tasks_per_node,
        "SLURM_CPUS_PER_TASK": math.ceil(job.cpus_per_task),
        "SLURM_CPUS_ON_NODE": math.ceil(first.millicpus / 1000),
        "SLURM_MEM_PER_NODE": first.memory_mb,
        "SLURM_GPUS_ON_NODE": len(first.gpu_indexes) or None,
        "SLURM_RESTART_COUNT": attempt.number - 1 or None,
        "SLURM_SUBMIT_DIR": job.submit_dir,
        "SLURMD_NODENAME": first.node,
        "PBS_JOBID": attempt.label,
        "PBS_JOBNAME": attempt.name,
        "PBS_QUEUE": attempt.partition,
        "PBS_NP": tasks,
        "PBS_NUM_NODES": len(held),
        "PBS_O_WORKDIR": job.submit_dir,
    }
    if attempt.array_index is not None:
        variables |= {
            "SLURM_ARRAY_JOB_ID": attempt.submission_id,
            "SLURM_ARRAY_TASK_ID": attempt.array_index,
            "SLURM_ARRAY_TASK_COUNT": job.array_size,
            "PBS_ARRAYID": attempt.array_index,
            "PBS_ARRAY_INDEX": attempt.array_index,
        }
    return {name: str(value) for name, value in variables.items() if value is not None}
