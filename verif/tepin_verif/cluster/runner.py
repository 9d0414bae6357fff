"""Hands out the jobs that the journal lacks, and records each outcome as it arrives."""

import json
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from tepin_spec.errors import InputError, ToolError

from ..cores import cores
from ..progress import Progress, silent
from . import worker
from .jobs import Job, Outcome
from .journal import open_journal
from .sources import fingerprint

if TYPE_CHECKING:
    from distributed import Client, Future

MAX_JOBS = 100_000
MAX_WORKERS = 1024
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})")
_NEWS_SECONDS = 5
_QUIET_SECONDS = 30
_RESUME = "Every result so far is kept: run the same command again to resume."


def check_placement(workers: int | None, scheduler: str | None) -> None:
    """Refuses a bad `--jobs` or `--scheduler`."""
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MAX_WORKERS):
        raise InputError(f"--jobs must be a whole number from 1 to {MAX_WORKERS}, not {workers!r}")
    if scheduler is None:
        return
    if not (address := _ADDRESS.fullmatch(scheduler)) or not 0 < int(address["port"]) < 1 << 16:
        raise InputError(f"--scheduler takes an address such as tcp://HOST:8786, not {scheduler[:80]!r}")
    if workers is not None:
        raise InputError(
            "--jobs is for this machine, and a scheduler has its own workers. Give one of the two."
        )


def run_jobs(
    jobs: Sequence[Job],
    journal: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    describe: Callable[[Outcome], str] = lambda _: "done",
) -> list[Outcome]:
    """Each job's outcome, in order. They run at `scheduler`, or else here, `workers` at a time.

    A job whose value the journal holds, for the same arguments and sources, does not run again. One whose
    worker or process is killed does. `describe` words a value for the progress line. Between results,
    `progress` gets the latest thing that a job told with `progress.say`.
    """
    check_placement(workers, scheduler)
    if len(jobs) > MAX_JOBS:
        raise InputError(f"a run takes at most {MAX_JOBS:,} jobs, not {len(jobs):,}. Split it.")
    sources, keys = fingerprint(), [job.key() for job in jobs]
    distinct = dict(zip(keys, jobs, strict=True))
    with open_journal(journal, sources) as book:
        done = {key: outcome for key, job in distinct.items() if (outcome := book.recall(key, job.name))}
        if done:
            progress(f"{len(done)} of {len(distinct)} results come from {journal}")
        if pending := {key: job for key, job in distinct.items() if key not in done}:
            with closing(_outcomes(pending, sources, workers, scheduler, progress)) as outcomes:
                for key, outcome in outcomes:
                    book.record(key, outcome)
                    done[key] = outcome
                    said = f"error: {outcome.error.splitlines()[0]}" if outcome.error else describe(outcome)
                    progress(f"[{len(done)}/{len(distinct)}] {outcome.name}: {said}")
    return [done[key] for key in keys]


def _outcomes(
    jobs: Mapping[str, Job], sources: str, workers: int | None, scheduler: str | None, progress: Progress
) -> Generator[tuple[str, Outcome], None, None]:
    from . import connection  # Dask takes a second to import, which a job's process must not pay

    run, count = secrets.token_hex(8), min(workers or cores(), len(jobs))
    progress(
        f"running {_jobs(len(jobs))} " + (f"at {scheduler}" if scheduler else f"here, {count} at a time")
    )
    with (
        connection.remote_client(scheduler, sources)
        if scheduler
        else connection.local_client(count) as client
    ):
        futures, news = {}, _news_of(client, run)
        try:
            for index, (key, job) in enumerate(jobs.items()):
                arguments = run, job.name, job.request(), job.timeout, sources if scheduler else None
                future = client.submit(worker.perform, *arguments, key=f"tepin-{run}{key}", priority=-index)
                futures[future] = key
            for future in _finished(client, list(futures), news, progress):
                yield futures[future], _outcome(future, jobs[futures[future]].name, sources)
                future.release()
        finally:
            worker.stop(run)
            if scheduler and client.status == "running":
                with suppress(OSError):
                    client.cancel(list(futures))
                    client.run(worker.stop, run, on_error="ignore")


def _news_of(client: "Client", run: str) -> deque[str]:
    """From now on it holds the latest line of progress from any job of the run."""
    news: deque[str] = deque(maxlen=1)

    def hear(event: tuple[float, tuple[str, str, str]]) -> None:
        _, (sender, name, line) = event
        if sender == run:
            news.append(f"{name}: {line}")

    client.subscribe_topic(worker.NEWS, hear)
    return news


def _finished(
    client: "Client", futures: Sequence["Future"], news: deque[str], progress: Progress
) -> Iterator["Future"]:
    arrivals: SimpleQueue[Future] = SimpleQueue()
    for future in futures:
        future.add_done_callback(arrivals.put)
    left, spoke = len(futures), time.monotonic()
    if not client.nthreads():
        progress("waiting for the scheduler to get a worker")
    while left:
        try:
            yield arrivals.get(timeout=1)
            left, spoke = left - 1, time.monotonic()
            news.clear()  # it may be the finished job's
        except Empty:
            if client.status != "running":
                raise ToolError(f"the scheduler has gone. {_RESUME}") from None
            if time.monotonic() - spoke > (_NEWS_SECONDS if news else _QUIET_SECONDS):
                progress(news.pop() if news else _to_go(client, left))
                spoke = time.monotonic()


def _to_go(client: "Client", left: int) -> str:
    return f"{_jobs(left)} to go, and room for {sum(client.nthreads().values())} at a time"


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def _outcome(future: "Future", name: str, sources: str) -> Outcome:
    from distributed import KilledWorker

    from .connection import SAME_TEPIN, other_tepin

    try:
        fields = json.loads(future.result())
    except KilledWorker:
        cause = "every worker that tried it died. Check their memory and their time limit."
        return Outcome(name, error=cause, exit_status=ToolError.exit_status, sources=sources)
    except Exception as error:  # a job's own errors come back as data, so this one is the cluster's
        if future.cancelled():
            raise ToolError(f"the scheduler has gone, or has cancelled {name}. {_RESUME}") from None
        raise ToolError(f"the cluster cannot run {name}: {error}\n{SAME_TEPIN} {_RESUME}") from None
    if "refused" in fields:
        raise other_tepin("a worker", fields["refused"], sources)
    return Outcome(name, **fields)
