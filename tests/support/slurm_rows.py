"""Rows as squeue and sacct print them, for what a real Slurm cannot be brought to do in a test."""

from app.formats.slurm_jobs import Accounted, Listed

MARK = "|mark|"
_TRES = "cpu=2,mem=200M,node=1"


def listed(**fields):
    usual = dict.fromkeys(Listed._fields, "(null)") | dict.fromkeys(("Nice", "RestartCnt"), "0")
    usual |= {"JobArrayID": "7", "JobID": "7", "State": "RUNNING", "Reason": "None", "Name": "job"}
    usual |= {"SubmitTime": "1000", "StartTime": "1010", "EndTime": "1100", "NodeList": "n1"}
    usual |= {"UserName": "ann", "Account": "lab", "Partition": "main", "tres_alloc": _TRES}
    return Listed(**usual | {name: str(value) for name, value in fields.items()})


def accounted(**fields):
    usual = dict.fromkeys(Accounted._fields, "") | {"JobID": "7", "JobIDRaw": "7", "User": "ann"}
    usual |= {"State": "COMPLETED", "Submit": "1000", "Start": "1010", "End": "1100"}
    usual |= {"ElapsedRaw": "90", "Account": "lab", "Partition": "main", "NodeList": "n1"}
    return Accounted(**usual | {"AllocTRES": _TRES} | {k: str(v) for k, v in fields.items()})


def printed(*rows):
    return "".join("".join(f"{cell}{MARK}" for cell in row) + "\n" for row in rows)
