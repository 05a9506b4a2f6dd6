"""Gives a PBS script the variables that it expects, which Slurm does not set."""

import re

_HEADER = re.compile(r"#!(?>.*?\b(?:ba|da|k|z)?sh\b).*+\n(?>(?:[ \t]*(?:#.*)?\n)*)")
_VARIABLES = {
    "PBS_JOBID": "$SLURM_JOB_ID",
    "PBS_JOBNAME": "$SLURM_JOB_NAME",
    "PBS_QUEUE": "$SLURM_JOB_PARTITION",
    "PBS_NP": "${SLURM_NTASKS:-1}",
    "PBS_NUM_NODES": "$SLURM_JOB_NUM_NODES",
    "PBS_O_WORKDIR": "$SLURM_SUBMIT_DIR",
    "PBS_ARRAYID": "${SLURM_ARRAY_TASK_ID:-}",
    "PBS_ARRAY_INDEX": "${SLURM_ARRAY_TASK_ID:-}",
}


def with_pbs_variables(script: str) -> str:
    """On the line of its first command, so that no line's number changes. Only for sh's family."""
    if not (header := _HEADER.match(script)) or script[header.end() :].lstrip().startswith("#"):
        return script
    settings = " ".join(f'{name}="{value}"' for name, value in _VARIABLES.items())
    return f"{header[0]}export {settings}; {script[header.end() :]}"
