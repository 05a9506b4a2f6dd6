"""Jobs, as people read them."""

import shlex
from collections.abc import Sequence

from app.cli import display
from app.cli.client import Body
from app.cli.display import SIMULATED, moment, number
from app.formats import hostlist
from app.formats.money import written
from app.formats.units import format_duration, human_duration, human_memory, plural

_NOT_RUN = "simulated nodes do not run the script"


def print_queue(jobs: Sequence[Body], empty: str) -> None:
    rows = [_row(job) | (_as_array(job) if job["array_states"] else {}) for job in jobs]
    elastic = {"NAME", "USER", "PARTITION", "WHERE/WHY"}
    display.table(rows, empty=empty, right={"TIME", "START"}, elastic=elastic)


def _row(job: Body) -> dict[str, object]:
    return {
        "JOB": job["label"],
        "NAME": job["name"],
        "USER": job["user"],
        "PARTITION": job["partition"],
        "STATE": job["state"],
        "TIME": job["elapsed_s"] and format_duration(round(job["elapsed_s"])),
        "START": display.brief_moment(job["estimated_start"]),
        "WHERE/WHY": _marked(job, _where_or_why(job)),
    }


def _as_array(job: Body) -> dict[str, object]:
    array, summary = job["label"].partition("_")[0], _marked(job, _tasks(job))
    return {"JOB": array, "STATE": "array", "TIME": None, "WHERE/WHY": summary}


def _tasks(job: Body) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in (job["array_states"] or {}).items())


def print_job(job: Body) -> None:
    display.details(
        {
            "Job": job["label"],
            "State": job["state"] + (f" ({_NOT_RUN})" if job["mock"] else ""),
            "Synthetic": "made up for the demo; nobody submitted it" if job["synthetic"] else None,
            "Reason": job["reason"],
            "Array's tasks": _tasks(job),
            "Exit code": job["exit_code"],
            "User": job["user"],
            **_request(job),
            "On nodes": hostlist.fold(job["node_names"]),
            "Submitted": moment(job["submitted_at"]),
            "Expected start": moment(job["estimated_start"]),
            "First estimate": moment(job["first_estimate"]),
            "Started": moment(job["started_at"]),
            "Last checkpoint": moment(job["checkpoint_at"]),
            "Ended": moment(job["ended_at"]),
            "Elapsed": job["elapsed_s"] and human_duration(job["elapsed_s"]),
            "Attempts": job["attempt_count"] if job["attempt_count"] > 1 else None,
        }
    )
    display.warn(job["warnings"])


def _price(quote: Body, *, array: bool) -> str | None:
    hourly, most, total = (quote[key] for key in ("cost_per_hour", "max_cost", "total_cost"))
    if not (float(hourly) or float(total or 0)):
        return None
    price = f"{written(hourly, quote['currency'])} an hour"
    price += f", at most {written(most)}" if most else ""
    if array:
        price += " for each task" + (f", and {written(total)} for all" if total else "")
    return price


def print_preview(preview: Body) -> None:
    job, quote = preview["job"], preview["quote"]
    cost = f"{number(quote['billing_units_per_hour'])} billing units an hour"
    if quote["max_billing_units"] is not None:
        cost += f", at most {number(quote['max_billing_units'])}"
    total, score = quote["total_billing_units"] or None, f"{quote['score']:.4f} now"
    if quote["score_after"] is not None:
        score += f", and {quote['score_after']:.4f} if all of that were charged"
    display.details(
        {
            **_request(job),
            "Starts": ("when released" if job["hold"] else _start(quote))
            + (f" ({_NOT_RUN})" if job["mock"] else ""),
            "Why it waits": None if job["hold"] else quote["reason"],
            "Cost": cost + (" for each task" if job["array"] else ""),
            "Whole array": job["array"] and total and f"at most {number(total)} billing units",
            "Price": _price(quote, array=bool(job["array"])),
            "Lab's score": score,
        }
    )
    if quote["partitions"] and not (job["hold"] or job["dependency"]):
        display.say()
        display.table([_in_partition(each) for each in quote["partitions"]], empty="")


def _start(estimate: Body) -> str:
    return (
        "now" if estimate["starts_now"] else moment(estimate["estimated_start"]) or "after a wait"
    )


def _in_partition(estimate: Body) -> dict[str, object]:
    limit_s = estimate["time_limit_s"]
    return {
        "FITS IN": estimate["partition"],
        "STARTS": _start(estimate),
        "TIME LIMIT": human_duration(limit_s) if limit_s else "none",
        "NOTE": SIMULATED if estimate["mock"] else None,
    }


def submitted_id(job: Body) -> str:
    """What names all that was submitted: for an array, not the first task's label."""
    return str(job["array_id"] or job["label"])


def submitted(job: Body) -> str:
    remarks = [
        *([f"an array of {plural(job['array_size'], 'task')}"] if job["array_size"] else []),
        *(["held"] if job["state"] == "held" else []),
        *([SIMULATED] if job["mock"] else []),
    ]
    return f"Submitted job {submitted_id(job)}" + (f" ({', '.join(remarks)})" if remarks else "")


def _where_or_why(job: Body) -> str:
    on_nodes = job["state"] in ("starting", "running", "completed")
    return (None if on_nodes else job["reason"]) or hostlist.fold(job["node_names"])


def _marked(job: Body, text: str) -> str:
    """The mark comes first, where a narrow terminal does not cut it off."""
    mark = "synthetic" if job["synthetic"] else SIMULATED if job["mock"] else None
    return ": ".join(filter(None, [mark, text]))


def _request(job: Body) -> dict[str, object]:
    fewest, most = job["min_nodes"], job["max_nodes"]
    limit_s = job["time_limit_s"]
    return {
        "Name": job["name"],
        "Account": job["account"],
        "Partition": job["partition"],
        "QOS": job["qos"],
        "OS": job["os"] + (f" ({job['image']})" if job["image"] else ""),
        "Nodes": job["nodes"] or (f"{fewest} to {most}" if most else f"{fewest} or more"),
        "Tasks": job["tasks"],
        "CPUs": number(job["cpus"]) if job["cpus"] else f"{number(job['cpus_per_task'])} a task",
        "Memory": _memory(job),
        "GPUs": _gpus(job),
        "Exclusive": "yes" if job["exclusive"] else None,
        "Time limit": human_duration(limit_s) if limit_s else "none",
        "Array": job["array"],
        "Throttle": job["array_throttle"] and f"{plural(job['array_throttle'], 'task')} at once",
        "Dependency": job["dependency"],
        "Licences": job["licenses"],
        "Reservation": job["reservation"],
        "Constraint": job["constraint"],
        "Required nodes": job["node_list"],
        "Excluded nodes": job["exclude_nodes"],
        "Not before": moment(job["begin"]),
        "Deadline": moment(job["deadline"]),
        "Folder": job["workdir"],
        "Output file": job["output"],
        "Error file": job["error"],
        "Arguments": shlex.join(job["arguments"] or ()),
        "Comment": job["comment"],
    }


def _memory(job: Body) -> str | None:
    if job["memory_mb"] == 0:
        return "all of each node's"
    shares = {"memory_mb": "a node", "memory_per_cpu_mb": "a CPU", "memory_per_gpu_mb": "a GPU"}
    return next(
        (f"{human_memory(job[key])} {per}" for key, per in shares.items() if job[key]), None
    )


def _gpus(job: Body) -> str | None:
    kind = f" {job['gpu_type']}" if job["gpu_type"] else ""
    shares = {"gpus": "a node", "gpus_per_job": "in all", "gpus_per_task": "a task"}
    return next((f"{job[key]}{kind} {per}" for key, per in shares.items() if job[key]), None)
