"""`heeler serve` as a process: its token, its signals, and what starts it."""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.daemon.conftest import CONFIG, HEELER
from tests.support.hosts import ROOT
from tests.support.waiting import PATIENCE, existing, running, until_blocking


def test_a_generated_token_is_private_lasts_and_is_not_logged(shop):
    with shop.serving() as first:
        task = first.submit("environment", wait=True).json()
        metrics = first.request("GET", "/metrics").text
    with shop.serving("app:agent", "--json") as second:
        assert second.request("GET", f"/v1/tasks/{task['id']}").json() == task
        assert second.request("POST", "/v1/reload").status_code == 409
    assert first.url.startswith("http://127.0.0.1:")
    assert (first.token == second.token, first.token.strip() in first.log()) == (True, False)
    assert stat.S_IMODE((shop.folder / ".heeler/token").stat().st_mode) == 0o600
    assert f"[{task['id']} v1] task_ended" in first.log()
    assert 'heeler_tasks_total{agent="test",status="completed"} 1.0' in metrics
    assert 'heeler_tool_running{tool="work"} 0.0' in metrics
    assert {json.loads(line)["level"] for line in second.log().splitlines()} == {"info"}


def test_a_given_token_reaches_neither_tools_nor_the_journal(shop):
    shop.env["HEELER_TOKEN"] = token = "a-long-token-of-the-operators"
    with shop.serving() as daemon:
        names = daemon.submit("environment", wait=True).json()["output"].split()
        assert daemon.submit(f"say {token}", wait=True).json()["input"] == "say [secret]"
    assert ("PATH" in names, "HEELER_TOKEN" in names) == (True, False)
    assert not (shop.folder / ".heeler/token").exists()


def test_sigterm_drains_and_suspends_and_the_next_daemon_goes_on(shop):
    with shop.serving() as daemon, ThreadPoolExecutor() as threads:
        waiting = threads.submit(daemon.submit, "work", wait=True)
        shop.until_at_work()
        daemon.process.terminate()
        daemon.logs("Draining")
        statuses = [daemon.request("GET", it).status_code for it in ("/healthz", "/readyz")]
        assert (statuses, daemon.submit("work").status_code) == ([200, 503], 503)
        assert len(daemon.request("GET", "/v1/tasks").json()["tasks"]) == 1
        shop.release()
        assert daemon.exit_status() == 0
        reply = waiting.result()
    assert (reply.status_code, reply.json()["needs"]) == (202, "adoption")
    assert "Traceback" not in daemon.log()
    with shop.serving() as daemon:
        assert daemon.ended(reply.json()["id"])["output"] == "worked"
    assert len(shop.until_at_work()) == 1


def test_a_second_signal_kills_the_running_call_and_still_suspends(shop):
    with shop.serving() as daemon:
        daemon.submit("work")
        workers = shop.until_at_work()
        daemon.process.terminate()
        daemon.logs("Draining")
        daemon.process.send_signal(signal.SIGINT)
        assert (daemon.exit_status(), existing(workers)) == (0, [])
    [task] = json.loads(shop.cli("tasks", "--json").stdout)
    events = json.loads(shop.cli("show", task["id"], "--json").stdout)["events"]
    assert (task["needs"], events[-1]["kind"]) == ("adoption", "task_suspended")
    assert "completed" not in [event.get("record", {}).get("status") for event in events]


def test_a_second_signal_also_ends_a_daemon_whose_loop_is_blocked(shop):
    with shop.serving() as daemon, ThreadPoolExecutor() as threads:
        daemon.submit("work")
        workers = shop.until_at_work()
        threads.submit(daemon.submit, "block")
        until_blocking((shop.folder / "blocked").exists)
        daemon.process.terminate()
        # One that comes on the heels of the first may go to another thread, and wake nothing.
        until_blocking(lambda: daemon.process.send_signal(signal.SIGINT) or daemon.process.poll())
        assert daemon.exit_status() == 1
    assert re.search(r'app.py", line \d+ in block', daemon.log())
    until_blocking(lambda: not running(workers))


def test_sighup_reloads_limits_under_a_running_task_and_a_bad_file_changes_nothing(shop):
    def timeout():
        tools = daemon.request("GET", "/v1/tools").json()["tools"]
        return next(tool["timeout"] for tool in tools if tool["name"] == "work")

    with shop.serving() as daemon:
        early = daemon.submit("work").json()
        shop.until_at_work()
        (shop.folder / "heeler.toml").write_text(CONFIG.replace("19s", "50ms"))
        daemon.process.send_signal(signal.SIGHUP)
        daemon.logs("Changed: limits.tools.work.timeout")
        late = daemon.submit("work", wait=True).json()

        (shop.folder / "heeler.toml").write_text(f"{CONFIG}retires = 1")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.logs("nothing has changed.*heeler.toml: limits.tools.work.retires.*'retries'")
        refused = shop.cli("reload", "--url", daemon.url)
        assert (refused.returncode, "'retries'" in refused.stderr, timeout()) == (2, True, 0.05)

        (shop.folder / "heeler.toml").write_text(f"lease = 20\n{CONFIG}")
        assert shop.cli("reload", "--url", daemon.url).stdout.splitlines() == [
            "Changed: limits.tools.work.timeout",
            "These need a restart: lease",
        ]
        shop.release()
        assert (daemon.ended(early["id"])["output"], timeout()) == ("worked", 19)
    assert late["calls"][0]["status"] == "timed_out"


def test_a_port_that_is_taken_is_named_before_anything_starts(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = shop.cli("serve", "heeler.toml", "--port", port := str(taken.getsockname()[1]))
    assert (ran.returncode, (shop.folder / ".heeler").exists()) == (2, False)
    assert f"port {port}: Address already in use" in ran.stderr


def test_p5_as_pid_1_it_reaps_orphans_keeps_exit_codes_and_obeys_sigterm(shop):
    wrapper = ["unshare", "--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("this system allows no PID namespace")
    with shop.serving(wrapper=wrapper) as daemon, ThreadPoolExecutor(8) as threads:
        [init] = psutil.Process(daemon.process.pid).children()
        replies = threads.map(lambda _: daemon.submit("orphan", wait=True), range(200))
        assert {reply.json()["output"] for reply in replies} == {"7"}
        until_blocking(lambda: len(init.children()) == 1)  # zombies would count
        init.terminate()
        assert daemon.exit_status() == 0
    assert "Stopped" in daemon.log()


def test_systemd_is_told_of_readiness_life_and_stopping(shop):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{(name := os.urandom(8).hex())}")
        systemd.settimeout(PATIENCE)
        shop.env |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "2000000"}
        with shop.serving() as daemon:
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
            daemon.process.terminate()
            while (word := systemd.recv(99)) == b"WATCHDOG=1":
                pass
            assert (word, daemon.exit_status()) == (b"STOPPING=1", 0)


@pytest.mark.skipif(not (shutil.which("systemd-analyze") or os.getenv("CI")), reason="no systemd")
def test_systemd_accepts_the_sample_unit(tmp_path):
    unit = (ROOT / "examples/heeler.service").read_text()
    (tmp_path / "heeler.service").write_text(unit.replace("/srv/shop/.venv/bin/heeler", HEELER))
    argv = ["systemd-analyze", "verify", tmp_path / "heeler.service"]
    ran = subprocess.run(argv, capture_output=True, text=True)
    assert (ran.returncode, "heeler.service" in ran.stderr) == (0, False), ran.stderr


def raw_submission(daemon, body, length=None):
    client = socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2])))
    head = f"authorization: Bearer {daemon.token.strip()}\r\ncontent-length: {length or len(body)}"
    client.sendall(f"POST /v1/tasks HTTP/1.1\r\nhost: a\r\n{head}\r\n\r\n{body}".encode())
    return client


def test_during_the_drain_a_hang_up_still_cancels_and_a_stalled_client_troubles_nobody(shop):
    with shop.serving() as daemon, raw_submission(daemon, "{", length=99):
        with raw_submission(daemon, '{"agent": "test", "input": "work", "wait": true}'):
            shop.until_at_work()
            daemon.process.terminate()
            daemon.logs("Draining")
        assert daemon.exit_status() == 0
    assert [it["status"] for it in json.loads(shop.cli("tasks", "--json").stdout)] == ["cancelled"]
    assert "Traceback" not in daemon.log()


def test_signals_during_the_start_do_no_harm(shop):
    (shop.folder / "slow.py").write_text(
        "import time\nprint('importing', flush=True)\ntime.sleep(15)"
    )
    with shop.start("serve", "slow:agent", stdout=subprocess.PIPE) as daemon:
        assert daemon.stdout.readline() == "importing\n"
        daemon.send_signal(signal.SIGHUP)
        daemon.terminate()
    assert daemon.returncode == 0
