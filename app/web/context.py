"""What a request handler is handed."""

from typing import Annotated

from fastapi import Depends, Request

from app.identity import tokens
from app.identity.caller import Caller
from app.inventory import agents
from app.inventory.agents import AgentCaller
from app.jobs import reports, submitting, views
from app.jobs.schemas import JobView
from app.jobs.submitting import Submit
from app.platform.database import OUTAGES, Database
from app.platform.errors import Refusal
from app.platform.runtime import Runtime
from app.platform.wakeups import Listeners
from app.protocol import Report
from app.web.batching import Batcher


class Context:
    """One for each API process. The batchers are its hot paths: await one with a single item."""

    def __init__(self, runtime: Runtime) -> None:
        self.settings = runtime.settings
        self.database = runtime.database
        self.blobs = runtime.blobs
        self.listeners = Listeners()
        self.find_caller = Batcher(self._find_callers)
        self.find_agent = Batcher(self._find_agents)
        self.submit = Batcher(self._submit, linger_s=0.015)
        self.report = Batcher(self._report)

    def _find_callers(self, secrets: list[str]) -> list[Caller | None]:
        with self.database.read() as tx:
            found = {secret: tokens.holder(tx, secret, "api") for secret in set(secrets)}
        return [found[secret] for secret in secrets]

    def _find_agents(self, secrets: list[str]) -> list[AgentCaller | None]:
        with self.database.read() as tx:
            found = {secret: agents.holder(tx, secret) for secret in set(secrets)}
        return [found[secret] for secret in secrets]

    def _submit(self, batch: list[Submit]) -> list[JobView | Exception]:
        with self.database.read() as tx:
            judged = [(submit, submitting.judge(tx, submit)) for submit in batch]
        with self.database.write() as tx:
            results = submitting.store(tx, judged)
            readers = {
                job_id: submit.caller
                for job_id, submit in zip(results, batch, strict=True)
                if isinstance(job_id, int)
            }
            made = views.views_by_id(tx, readers)
        return [each if isinstance(each, Refusal) else made[each] for each in results]

    def _report(self, batch: list[tuple[AgentCaller, Report]]) -> list[None]:
        try:
            with self.database.write() as tx:
                reports.record_reports(tx, batch)
        except OUTAGES:
            # A full disk may still take the pulse that says we are listening. These agents spoke.
            with self.database.write() as tx:
                reports.record_heartbeats(tx, batch)
            raise
        return [None] * len(batch)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


def base_url(request: Request) -> str:
    return context_of(request).settings.public_url or str(request.base_url)


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


# These are coroutines only so that FastAPI does not send each to a thread.
async def _context(request: Request) -> Context:
    return context_of(request)


async def _database(request: Request) -> Database:
    return context_of(request).database


Ctx = Annotated[Context, Depends(_context)]
Db = Annotated[Database, Depends(_database)]
