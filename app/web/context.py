"""What a request handler is handed."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from app.identity import scopes, tokens
from app.identity.caller import Caller
from app.inventory import agents
from app.inventory.agents import AgentCaller
from app.jobs import answers, judging, orders, reports
from app.jobs.judging import Submit
from app.jobs.queue_limits import SUBMIT_LOCK
from app.jobs.schemas import JobRequest, JobView
from app.platform.database import OUTAGES, Database, Sequel
from app.platform.errors import Refusal, Unauthenticated
from app.platform.runtime import Runtime
from app.platform.wakeups import Listeners
from app.protocol import Orders, Report, Watch
from app.web.batching import Batcher
from app.web.pacing import Pacer


class Unverified(NamedTuple):
    """A submission whose API token is checked in its batch, which saves a transaction."""

    secret: str
    request: JobRequest
    idempotency_key: str | None


class Context:
    """One for each API process. The batchers are its hot paths: await one with a single item."""

    def __init__(self, runtime: Runtime) -> None:
        self.settings = runtime.settings
        self.database = runtime.database
        self.blobs = runtime.blobs
        self.listeners = Listeners()
        self.pacer = Pacer()
        self.find_caller = Batcher(self._find_callers)
        self.store = Batcher(self._submit, linger_s=0.002)
        self.find_agent = Batcher(self._find_agents)
        """For transfers, which would wait out a rest for every piece."""
        self.find_agent_in_turn = Batcher(self._find_agents, rest_s=self._agents_rest_s)
        self.look_for_orders = Batcher(self._answer_watches, rest_s=self._agents_rest_s)
        self.report = Batcher(self._report, rest_s=self._agents_rest_s)

    def _agents_rest_s(self) -> float:
        """Each agent listens for a topic of its own. Fewer than a hundred need no rest."""
        return min(len(self.listeners) // 100 * 0.01, 0.05)

    def _find_callers(self, secrets: list[str]) -> list[Caller | None]:
        with self.database.read() as tx:
            found = tokens.holders(tx, secrets, "api")
        return [found.get(secret) for secret in secrets]

    def _find_agents(self, secrets: list[str]) -> list[AgentCaller | None]:
        with self.database.read() as tx:
            return agents.holders(tx, secrets)

    def _answer_watches(self, watches: list[tuple[AgentCaller, Watch]]) -> list[Orders]:
        with self.database.read() as tx:
            return orders.answer_watches(tx, watches, self.settings.heartbeat_s)

    def _submit(self, batch: list[Submit | Unverified]) -> list[JobView | Exception]:
        with self.database.read() as tx:
            secrets = (each.secret for each in batch if isinstance(each, Unverified))
            callers = tokens.holders(tx, secrets, "api")
            verified = [e if isinstance(e, Submit) else _verify(callers, e) for e in batch]
            judge = partial(judging.judge, tx, in_a_burst=len(batch) > 1)
            judged = [(each, judge(each)) for each in verified if isinstance(each, Submit)]
            if not judged:
                return [each for each in verified if isinstance(each, Refusal)]
            with self.database.write(sequel=Sequel(tx, SUBMIT_LOCK)) as writing:
                # Before the commit, because a batch that raises is run again, one caller at a time.
                made = iter(answers.store_and_answer(writing, judged))
                return [next(made) if isinstance(each, Submit) else each for each in verified]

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


def _verify(callers: Mapping[str, Caller], asked: Unverified) -> Submit | Refusal:
    if (caller := callers.get(asked.secret)) is None:
        return bad_token()
    try:
        scopes.require(caller, "POST", "/jobs")
    except Refusal as refusal:
        return refusal
    return Submit(caller, asked.request, asked.idempotency_key)


def bad_token() -> Unauthenticated:
    return Unauthenticated("That token is unknown, expired or revoked. Make a new one.")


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
