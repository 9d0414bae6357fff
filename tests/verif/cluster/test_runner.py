"""The job runner: its journal, its errors, and what it leaves behind when something is killed."""

import errno
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tepin
import tepin_spec
from tepin_spec.errors import InputError, ToolError
from tepin_verif.cluster import Job, Outcome, fingerprint, run_jobs
from tepin_verif.cluster.journal import open_journal

HOLDING = """
import sys, pathlib, sample_jobs
from tepin_verif.cluster import Job, run_jobs
jobs = [Job("held", sample_jobs.hold, {"name": "held", "folder": "."})]
run_jobs(jobs, pathlib.Path("journal"), scheduler=(sys.argv[1:] or [None])[0])
"""


@pytest.fixture
def squares(samples, tmp_path):
    def run(*numbers, **options):
        (tmp_path / "ran").write_text("")
        jobs = [Job(str(each), samples.square, {"number": each, "folder": str(tmp_path)}) for each in numbers]
        outcomes = run_jobs(jobs, tmp_path / "journal", **options)
        return outcomes, sorted(map(int, (tmp_path / "ran").read_text().split()))

    return run


def simulators(folder):
    return [int(path.name.split(".")[0]) for path in folder.glob("*.started")]


def test_a_run_resumes_with_the_jobs_that_gave_no_value(squares, tmp_path):
    (two, refused, crashed), _ = squares(2, -1, -2, workers=2)
    assert (two.value, two.error, two.reused) == (4, None, False)
    assert (refused.error, refused.exit_status) == ("-1 is negative", 2)
    assert (crashed.error, crashed.exit_status) == ("ZeroDivisionError: planted", 3)
    assert "sample_jobs.py" in crashed.detail
    assert "planted" in (tmp_path / "journal").read_text()

    with (tmp_path / "journal").open("a") as file:
        file.write('{"key": "cut sho')
    outcomes, ran = squares(3, 2, -1)
    assert [(each.value, each.reused) for each in outcomes] == [(9, False), (4, True), (None, False)]
    assert ran == [-1, 3]
    assert squares(2, 3)[1] == []


def test_a_result_of_other_sources_is_not_reused(squares, tmp_path, monkeypatch):
    squares(2)
    before, copy = fingerprint(), shutil.copytree(Path(tepin_spec.__file__).parent, tmp_path / "tepin_spec")
    monkeypatch.setattr(tepin_spec.__spec__, "origin", str(copy / "__init__.py"))
    assert fingerprint() == before
    with (copy / "isa.py").open("a") as file:
        file.write("\n")
    assert squares(2)[1] == [2]


@pytest.mark.parametrize(("file", "counts"), [("api/tuning.py", True), ("cli/tuning.py", False)])
def test_the_sources_include_the_jobs_of_the_api(file, counts, tmp_path, monkeypatch):
    before, copy = fingerprint(), shutil.copytree(Path(tepin.__file__).parent, tmp_path / "tepin")
    monkeypatch.setattr(tepin.__spec__, "origin", str(copy / "__init__.py"))
    (copy / file).write_text("")
    assert (fingerprint() != before) == counts


def test_a_journal_of_another_version_or_in_use_is_refused_and_kept(squares, tmp_path):
    with open_journal(tmp_path / "journal", ""), pytest.raises(InputError, match="another run is using"):
        squares(2)
    (tmp_path / "journal").write_text(newer := '{"format": "tepin-journal", "version": 2}\n')
    with pytest.raises(InputError, match="not a journal of version 1"):
        squares(2)
    assert (tmp_path / "journal").read_text() == newer


def test_a_full_disk_under_the_journal_is_no_fault_of_the_input(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_journal(tmp_path / "journal", "") as journal, pytest.raises(ToolError, match="No space"):
        monkeypatch.setattr(os, "fsync", full)
        journal.record("key", Outcome("job"))


def test_what_a_running_job_says_becomes_progress(samples, tmp_path, monkeypatch):
    def progress(line):
        said.append(line)
        if "halfway" in line:
            (tmp_path / "go").touch()

    said = []
    monkeypatch.setattr("tepin_verif.cluster.runner._NEWS_SECONDS", 0)
    job = Job("slow", samples.chat, {"folder": str(tmp_path)}, timeout=60)
    run_jobs([job], tmp_path / "journal", progress=progress)
    assert [line for line in said if "to go" not in line][1:] == ["slow: halfway", "[1/1] slow: done"]


def test_a_killed_job_runs_again_and_a_slow_one_is_stopped(samples, tmp_path):
    jobs = [Job(str(times), samples.die, {"times": times, "folder": str(tmp_path)}) for times in (1, 9)]
    jobs.append(Job("slow", samples.hold, {"name": "slow", "folder": str(tmp_path)}, timeout=0.5))
    once, always, slow = run_jobs(jobs, tmp_path / "journal")
    assert once.value == "lived"
    assert "3 times" in always.error
    assert "limit of 0.5 s" in slow.error


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_local_run_listens_on_loopback_only_and_leaves_no_simulator(processes, tmp_path, how):
    run = processes.python("-c", HOLDING)
    started = processes.until(lambda: simulators(tmp_path))
    assert {each.laddr.ip for each in psutil.Process(run.pid).net_connections()} == {"127.0.0.1"}
    run.send_signal(how)
    assert run.wait() == -how
    processes.until_gone(started)
    assert list(tmp_path.glob("tepin-job-*")) == []


def test_a_cluster_survives_its_users_and_says_what_is_wrong_with_it(processes, samples, squares, tmp_path):
    scheduler, address = processes.scheduler()
    worker = processes.worker(address)
    run = processes.python("-c", HOLDING, address)
    started = processes.until(lambda: simulators(tmp_path))
    run.send_signal(signal.SIGINT)
    processes.until_gone(started)
    run.wait()
    assert squares(2, scheduler=address)[0][0].value == 4

    worker.kill()
    other = shutil.copytree(Path(tepin_spec.__file__).parent, tmp_path / "other" / "tepin_spec")
    (other / "extra.py").touch()
    stranger = processes.worker(address, first=[other.parent])
    # The first run most likely meets the worker with a job, and the second finds it there at the start.
    for who in ("worker", "the worker at tcp://127.0.0.1"):
        with pytest.raises(ToolError, match=f"{who}.* has another Tepin"):
            squares(3, scheduler=address)
    assert (tmp_path / "ran").read_text() == ""

    stranger.kill()
    stranger.wait()
    said = []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(squares, 2, 3, scheduler=address, progress=said.append)
        processes.until(lambda: waiting.done() or any("waiting" in line or "to go" in line for line in said))
        scheduler.kill()
        with pytest.raises(ToolError, match=r"the scheduler has gone.*resume"):
            waiting.result()
    assert squares(2)[1] == []


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer_is_named(squares, monkeypatch, listens):
    monkeypatch.setattr("tepin_verif.cluster.connection.CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ToolError, match=f"no Dask scheduler answers at {address}"):
            squares(2, scheduler=address)
