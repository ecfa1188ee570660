"""The commands of an operator, against a daemon and against its store."""

import json
import signal
import subprocess
import tomllib

import httpx
import pytest

from tests.support.waiting import existing, until_blocking


@pytest.mark.parametrize("through", ["url", "store"])
def test_an_operators_day(shop, through):
    with shop.serving() as daemon:
        place = ["--url", daemon.url] if through == "url" else []

        def heeler(*args, status=0):
            ran = shop.cli(*args, *place)
            assert ran.returncode == status, ran.stderr
            return json.loads(ran.stdout) if "--json" in args else ran.stdout + ran.stderr

        lost = daemon.submit("lose", wait=True).json()["id"]
        paying, working = (daemon.submit(prompt).json()["id"] for prompt in ("pay", "work"))
        workers = shop.until_at_work()
        until_blocking(
            lambda: daemon.request("GET", "/v1/tasks?status=awaiting_approval").json()["tasks"]
        )

        assert [it["id"] for it in heeler("tasks", "--json")] == [working, paying, lost]
        assert str(daemon.process.pid) in (tree := heeler("tree"))
        assert (f"{working} running" in tree) == (through == "url")
        assert (heeler("cancel", working), existing(workers)) == ("Cancelled.\n", [])
        assert f"pay {{}} (call {paying}-1)" in heeler("approvals")
        assert heeler("approve", paying, "--json")["tool"] == "pay"
        assert heeler("show", paying, "--follow").endswith("\npaid\n")
        assert "too late" in heeler("cancel", paying, status=1)
        assert "no task 'nobody?'" in heeler("show", "nobody?", status=2)
        assert heeler("resolve", lost, "--outcome", "none", "--json")["residue"] == []
        assert heeler("doctor", "--json")["findings"] == []
        assert "Too few samples" in (advice := heeler("advise"))
        assert tomllib.loads(advice) == {}


def test_run_follows_its_task_over_a_restart_of_the_daemon(shop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with shop.serving() as first, shop.start("run", first.url, "work", **pipes) as run:
        try:
            while "(window 19 s)" not in (line := run.stderr.readline()):
                assert line
            first.process.kill()
            first.exit_status()
            shop.release()
            with shop.serving(port=httpx.URL(first.url).port):
                answer, progress = run.communicate(timeout=60)
        finally:
            run.kill()
    assert (run.returncode, answer, progress.count("resumed as version 2")) == (0, "worked\n", 1)


def test_ctrl_c_cancels_the_task_on_the_daemon(shop):
    with (
        shop.serving() as daemon,
        shop.start("run", daemon.url, "work", stderr=subprocess.PIPE) as run,
    ):
        for words in ("(window 19 s)", "Ctrl-C again"):
            while words not in (line := run.stderr.readline()):
                assert line
            run.send_signal(signal.SIGINT)
        assert "cancelled by user" in run.stderr.read()
        assert " 0 " in shop.cli("tools", "--url", daemon.url).stdout.splitlines()[1]
    assert run.returncode == 1


def test_exit_statuses_tell_a_mistake_from_what_may_work_later(shop):
    with shop.serving() as daemon:
        task_id = daemon.submit("pay").json()["id"]
        until_blocking(lambda: daemon.request("GET", "/v1/approvals").json()["approvals"])
        daemon.request("GET", f"/v1/tasks/{task_id}/events?follow=false")
        shop.env["HEELER_TOKEN"] = "another"
        refused = shop.cli("tasks", "--url", daemon.url)
    down, ownerless = shop.cli("tasks", "--url", daemon.url), shop.cli("cancel", task_id)
    assert (refused.returncode, "HEELER_TOKEN" in refused.stderr) == (2, True)
    assert (down.returncode, "No answer from a daemon" in down.stderr) == (3, True)
    assert (ownerless.returncode, "The cancel is stored" in ownerless.stdout) == (3, True)
    with shop.serving() as daemon:
        assert daemon.ended(task_id)["status"] == "cancelled"


def test_the_starter_runs_and_the_shell_completes_commands_and_ids(shop):
    (shop.folder / "heeler.toml").unlink()
    assert 'heeler run heeler.toml "hello"' in shop.cli("init").stdout
    assert "exists already" in shop.cli("init").stderr
    result = json.loads(shop.cli("run", "heeler.toml", "hello", "--json").stdout)
    assert [call["status"] for call in result["calls"]] == ["completed"] * 2

    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        shop.env |= {"_HEELER_COMPLETE": "complete_bash", **words}
        return shop.cli().stdout.split()

    assert completions("heeler appr") == ["approvals", "approve"]
    assert completions("heeler show 0") == [result["task_id"]]
