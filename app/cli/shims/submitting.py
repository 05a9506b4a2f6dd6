"""What sbatch and qsub do once they have a request."""

from app.cli import waiting
from app.cli.shims.server import Server, job_route
from app.cli.submission import RETRY_FOR_S, new_key
from app.client.connection import Body, Unreachable
from app.client.errors import Failure, NoAnswer


def submit(server: Server, request: Body) -> Body:
    headers = {"Idempotency-Key": new_key()}
    try:
        return server.call("POST", "/jobs", request, headers=headers)
    except Unreachable:  # the address is more likely wrong than the server restarting
        raise
    except NoAnswer:
        pass
    try:
        return server.call("POST", "/jobs", request, headers=headers, retry_for_s=RETRY_FOR_S)
    except NoAnswer as error:
        raise Failure(f"{error} The job may exist, so look in the queue first.") from None


def wait(server: Server, number: int) -> int:
    """The job's exit status or, of an array, the highest."""

    def ask(query: Body) -> Body:
        route = job_route(str(number), "wait")
        return server.call("GET", route, query=query, retry_for_s=waiting.RETRY_FOR_S)

    return int(waiting.wait(ask)["exit_status"])
