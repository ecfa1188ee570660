"""The dashboard in a real browser, against the real API."""

import asyncio
import re
import runpy
from pathlib import Path

import pytest
from aiohttp import web
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from heeler import Breaker, Context, Limits, Reject, Restart, Retry, Runtime, tool
from heeler.daemon import Api
from heeler.models import ModelError
from heeler.testing import Call
from tests.dashboard.parts import agent_of, button, payer, rows, show
from tests.support.daemon import serving_api, serving_app
from tests.support.hosts import ROOT
from tests.support.waiting import first, forever
from tests.support.web import serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = "<img src=x onerror=alert(1)></pre><script>alert(2)</script><a href=/x>\u202eok"
HARMLESS = HOSTILE.replace("\u202e", "\\u202e")


@tool(effect="read", timeout=0.3, retries=0)
async def hang() -> None:
    """Hang."""
    await forever()


@tool(effect="read")
async def wait() -> None:
    """Wait."""
    await forever()


@tool(effect="read")
async def ping() -> str:
    """Answer."""
    return "pong"


async def test_a_token_comes_from_the_form_or_the_address_and_stays_in_the_tab(visit):
    async with Runtime([agent_of(["Hi."])], store=":memory:") as runtime:
        await runtime.run("shop", "a private prompt")
        async with serving_api(runtime) as api, visit(api.url) as page:
            for token in ("wrong", api.token):
                await expect(page.get_by_label("Token")).to_be_focused()
                assert "a private prompt" not in await page.content()
                await page.keyboard.type(f"{token}\n")
                if token == "wrong":
                    await expect(page.get_by_role("alert")).to_contain_text("does not accept")
            await expect(page.locator("#tasks")).to_contain_text("a private prompt")
            await page.reload()
            await button(page, "Sign out").click()
            await expect(page.get_by_label("Token")).to_be_visible()
            assert "a private prompt" not in await page.content()

            await page.goto(f"{api.url}/#token={api.token}")
            await expect(page.get_by_text("a private prompt")).to_be_visible()
            assert page.url == f"{api.url}/"
            assert await page.evaluate("localStorage.length") == 0


async def test_a_restart_an_open_breaker_and_a_withdrawn_tool_show_up_live(dashboard):
    healthy = True

    async def health():
        return healthy

    @tool(effect="read", retries=0, breaker=Breaker(faults=1, open_for=600))
    async def down() -> None:
        """Fail."""
        raise ConnectionRefusedError

    @tool(effect="read", health=health, health_every=0.02)
    async def sick() -> None:
        """Do nothing."""

    async with dashboard(agent_of([Call("down"), "No."], down, sick, ping)) as (runtime, page):
        executor = page.locator("#tree li", has_text="ping")
        breakers = page.locator("#breakers li")
        await expect(executor).to_have_text("ping")
        await expect(breakers.filter(has_text="down")).to_contain_text("closed")
        healthy = False
        runtime.tree.subtree("executors").kill_child("ping")
        await runtime.run("shop", "go")
        await expect(executor).to_contain_text("1 restart")
        await expect(executor.locator(".why")).to_contain_text(re.compile("kill", re.I))
        await expect(breakers.filter(has_text="down")).to_contain_text("open, ")
        await expect(breakers.filter(has_text="sick")).to_contain_text("withdrawn")

        result = await runtime.run("shop", "again")
        await show(page, result.task_id)
        await expect(rows(page, "down")).to_contain_text("circuit open by the breaker")


async def test_a_decision_is_about_the_call_that_was_seen_however_the_list_changes(dashboard):
    agent, paid = payer()
    async with dashboard(agent) as (runtime, page):
        seen = await runtime.submit(agent, "an\u200bn\u202e\U000e0041")
        await button(page.locator("#inbox"), "Review…").hover()
        other = await runtime.submit(agent, "bob")
        await expect(page.locator("#inbox-count")).to_contain_text("2 to approve")
        await expect(page.locator("#inbox li")).to_have_count(1)  # under the pointer
        await page.mouse.down()
        await page.mouse.up()

        dialog = page.get_by_role("dialog")
        await expect(dialog).to_contain_text(r'"to": "an\u200bn\u202e\udb40\udc41"')
        await expect(dialog).to_contain_text('"account": 9007199254740993')
        await expect(dialog).to_contain_text("invisible characters")
        await dialog.get_by_label("Your name").fill("sam")
        await page.mouse.move(0, 0)
        await runtime.submit(agent, "cat")
        await expect(page.locator("#inbox li")).to_have_count(3)
        await button(dialog, "Approve").click()
        assert (await first(seen, "approval_decided")).by == "sam"
        await seen.result()
        assert paid == ["an\u200bn\u202e\U000e0041"]

        await show(page, other.id)
        await expect(rows(page, "pay")).to_contain_text("waiting for")
        await button(page.locator("#task"), "Review…").press("Enter")
        await dialog.get_by_label("Note").fill("Too much.")
        await button(dialog, "Deny").press("Enter")
        assert "Too much." in (await other.result()).calls[0].error.message
        await expect(rows(page, "pay").first).to_contain_text("denied after")
        assert len(paid) == 1


async def test_a_decision_that_comes_too_late_says_so(dashboard):
    agent, paid = payer()
    async with dashboard(agent) as (runtime, page):
        task = await runtime.submit(agent, "ann")
        await button(page, "Review…").click()
        await task.deny()
        await button(page, "Approve").click()
        await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("denied")
        assert paid == []


async def test_a_task_is_submitted_cancelled_and_resolved(dashboard):
    @tool(effect="write")
    async def send(to: str) -> None:
        """Send."""
        await forever()

    async with dashboard(agent_of([Call("send", {"to": "ann"})], send)) as (runtime, page):
        await expect(page.locator("#breakers")).to_contain_text("send")
        await button(page, "New task").click()
        await page.get_by_label("Input").fill("Write to Ann")
        await button(page, "Submit").click()
        await expect(rows(page, "send").locator(".bar.is-live")).to_be_visible()
        (summary,) = await runtime.tasks()
        await expect(page.locator("#tree a")).to_have_attribute("href", f"#/tasks/{summary.id}")
        await button(page, "Cancel…").click()
        await button(page, "Cancel the task").click()
        await expect(page.locator(".stop")).to_contain_text("Stopped by a person")
        await expect(rows(page, "send")).to_contain_text("outcome unknown")
        await expect(page.locator(".asks")).to_contain_text("unknown effect")

        await button(page.locator("#inbox"), "Resolve…").click()
        await expect(page.get_by_role("dialog")).to_contain_text('"to": "ann"')
        await button(page, "It never happened").click()
        await expect(page.locator(".asks li")).to_have_count(0)
        result = await (await runtime.task(summary.id)).result()
        assert (result.status, result.residue, result.calls[0].outcome) == ("cancelled", [], "none")


async def test_bars_lie_where_their_events_say_and_name_the_layer_that_stopped_them(dashboard):
    @tool(effect="read")
    async def busy(ctx: Context) -> None:
        """Be busy once."""
        if "asked" not in ctx.state:
            ctx.state["asked"] = True
            raise Retry(after=0.2)

    script = [[Call("hang"), Call("busy")], Call("wait")]
    agent = agent_of(script, hang, busy, wait, deadline=4, reserve=0.2)
    async with dashboard(agent, viewport={"width": 1800, "height": 900}) as (runtime, page):
        await expect(page.locator("#tree")).to_contain_text("planners")  # the browser is at rest
        task = await runtime.submit(agent, "go")
        await show(page, task.id)
        await expect(page.locator(".stop")).to_contain_text("Stopped by the task's deadline")
        await expect(rows(page, "hang")).to_contain_text("timeout by the tool's limit")
        await expect(rows(page, "wait")).to_contain_text("timeout by the task's deadline")

        events = [event async for event in task.events()]
        started = next(it for it in events if it.kind == "call_started" and it.tool == "hang")
        failed = next(
            it for it in events if it.kind == "try_failed" and it.call_id == started.call_id
        )
        retrying = next(it for it in events if it.kind == "call_retrying")
        track = rows(page, "hang").locator(".track")
        deadline = "it => parseFloat(getComputedStyle(it, '::after').left)"
        per_second, left = await track.evaluate(deadline) / 4, (await track.bounding_box())["x"]
        assert per_second > 50

        async def seconds(name, part):
            box = await rows(page, name).locator(part).bounding_box()
            return pytest.approx(
                ((box["x"] - left) / per_second, box["width"] / per_second), abs=0.01
            )

        began = started.at - events[0].at
        assert await seconds("hang", ".bar") == (began, failed.at - started.at)
        assert await seconds("hang", ".window") == (began, 0.3)
        assert await seconds("busy", ".backoff") == (retrying.at - events[0].at, retrying.retry_in)


async def test_attempts_checks_undos_and_children_have_their_rows(dashboard):
    async def found(ctx, call):
        return "order 1"

    async def undo(ctx, call):
        pass

    @tool(effect="write", timeout=0.05, check=found, undo=undo)
    async def order() -> str:
        """Lose the reply."""
        await forever()

    @tool(effect="read")
    async def stale() -> None:
        """Start again."""
        raise Restart("Prices have changed.")

    child = agent_of(["Here."], name="helper").as_tool(description="Helps.")
    script = [Call("helper", {"task": "Help me"}), Call("order"), Call("stale")]
    async with dashboard(agent_of(script, child, order, stale)) as (runtime, page):
        result = await runtime.run("shop", "go")
        await show(page, result.task_id)
        await expect(rows(page, "order").first).to_contain_text("by the tool's limit undone")
        await expect(rows(page, "order").nth(1)).to_contain_text("found by its check")
        for name in ("order.check", "order.undo", "Attempt 2"):
            await expect(rows(page, name)).to_have_count(1)
        await page.get_by_role("link", name="child task").first.click()
        await expect(page.locator("#task h2")).to_have_text("Help me")
        await page.get_by_role("link", name="parent task").click()
        await expect(page.locator("#task h2")).to_have_text("go")


async def test_a_model_that_fails_and_then_runs_out_of_time_says_which_was_which(dashboard):
    replies = iter([ModelError("rate_limited", "Slow down.", retryable=True, retry_after=0.01)])

    async def answer(request):
        raise next(replies, None) or await forever()

    agent = agent_of(answer, model=0.2, model_retries=1, attempts=1)
    async with dashboard(agent) as (runtime, page):
        await show(page, (await runtime.run(agent, "go")).task_id)
        said = ["rate limited in the model", "timeout by the model's limit"]
        await expect(rows(page, "model")).to_contain_text(said)
        await expect(page.locator(".stop")).to_contain_text("Stopped by the model's limit")


async def test_a_suspension_shows_between_the_tries_of_two_runtimes(visit, path):
    agent = agent_of([Call("wait")], wait)
    async with Runtime([agent], store=path, drain=0) as runtime:
        task = await runtime.submit(agent, "go")
        await first(task, "call_started")
    async with (
        Runtime([agent], store=path, drain=0) as runtime,
        serving_api(runtime) as api,
        visit(api.url, f"#token={api.token}") as page,
    ):
        await show(page, task.id)
        await expect(page.locator(".name")).to_contain_text(["wait", "Suspended", "wait"])
        await expect(rows(page, "Suspended")).to_contain_text("resumed")
        await expect(page.locator(".bar.is-live")).to_have_count(1)
        await expect(page.locator("#runtimes")).to_contain_text("this one")


async def test_workers_and_the_wait_in_the_queue_are_shown(visit, path):
    agent = agent_of([Call("wait")], wait)
    async with (
        Runtime([agent], store=path, slots=0) as front,
        serving_api(front) as api,
        visit(api.url, f"#token={api.token}") as page,
    ):
        task = await front.submit(agent, "go")
        await expect(page.locator("#load")).to_contain_text("1 waiting for a runtime")
        async with Runtime([agent], store=path, slots=3, drain=0):
            await show(page, task.id)
            await expect(page.locator(".name")).to_contain_text(["In the queue", "wait"])
            for words in ("only submits", "1 in 3 slots"):
                await expect(page.locator("#runtimes")).to_contain_text(words)


async def test_hostile_text_stays_text(dashboard):
    @tool(effect="read")
    async def echo(ctx: Context, text: str) -> str:
        """Echo."""
        return text

    @tool(effect="read")
    async def refuse() -> None:
        """Refuse."""
        raise Reject(HOSTILE)

    calls = [Call("echo", {"text": HOSTILE}), Call("refuse"), Call(HOSTILE)]
    async with dashboard(agent_of([calls, HOSTILE], echo, refuse)) as (runtime, page):
        result = await runtime.run("shop", HOSTILE, user=HOSTILE)
        await show(page, result.task_id)
        await expect(page.locator(".row")).to_have_count(5)
        for summary in await page.locator(".row summary").all():
            await summary.press("Enter")
        markup = HARMLESS.partition("\\")[0]
        for place in (rows(page, "echo"), rows(page, "refuse")):
            await expect(place).to_contain_text(markup)
        for place in ("#task h2", "#tasks", ".texts"):
            await expect(page.locator(place)).to_contain_text(HARMLESS)
        assert await page.locator("body :is(img, script, a:not([href^='#/']))").count() == 0
        assert "\u202e" not in await page.locator("body").text_content()
        with pytest.raises(Exception, match="TrustedHTML"):  # the second line of defence
            await page.evaluate(
                "() => { addEventListener('error', (it) => it.preventDefault());"
                "document.body.innerHTML = '<b>' }"
            )


async def test_a_long_task_with_a_large_result_makes_a_small_page(dashboard):
    @tool(effect="read")
    async def large() -> str:
        """Give a lot."""
        return "x" * 5_000_000

    script = [*[Call("ping")] * 198, Call("large"), "Done."]
    async with dashboard(agent_of(script, ping, large, max_steps=201)) as (runtime, page):
        await show(page, (await runtime.run("shop", "go")).task_id)
        await expect(page.locator(".row")).to_have_count(399)
        await rows(page, "large").locator("summary").click()
        async with page.expect_download() as saving:
            await button(page, "Save all 5,000,000 characters").click()
        assert Path(await (await saving.value).path()).read_text() == "x" * 5_000_000
        assert len(await page.content()) < 1_000_000


async def test_news_leaves_a_selection_and_an_open_row_alone(dashboard):
    go_on = asyncio.Event()

    @tool(effect="read")
    async def slow(text: str) -> str:
        """Wait for the test."""
        await go_on.wait()
        return "at last"

    agent = agent_of([Call("slow", {"text": "copy me"}), "Done."], slow)
    async with dashboard(agent) as (runtime, page):
        await show(page, (await runtime.submit(agent, "go")).id)
        await rows(page, "slow").locator("summary").click()
        await page.get_by_text("copy me").select_text()
        go_on.set()
        await expect(rows(page, "slow")).to_contain_text("at last")
        assert "copy me" in await page.evaluate("getSelection().toString()")


async def test_the_list_has_filters_and_pages_and_fits_a_narrow_window(dashboard):
    agent = agent_of(
        [lambda request: Call("wait") if "slow" in str(request.messages) else "Hi."], wait
    )
    async with dashboard(agent, viewport={"width": 360, "height": 700}) as (runtime, page):
        task = await runtime.submit(agent, "slow")
        await asyncio.gather(*(runtime.run(agent, "quick") for _ in range(51)))
        listed = page.locator("#tasks li")
        await button(page, "Older").click()
        await expect(listed).to_contain_text(["quick", "slow"])
        await button(page, "Newer").click()
        await expect(listed).to_have_count(50)
        await page.get_by_label("Which tasks").select_option("Running")
        await expect(listed).to_have_count(1)
        await listed.get_by_role("link").press("Enter")
        await expect(page.locator(".notes code")).to_have_text(task.id)
        widths = "[document.documentElement, task].map(it => it.scrollWidth - it.clientWidth)"
        assert await page.evaluate(widths) == [0, 0]


async def test_a_hidden_tab_asks_nothing_and_a_lost_daemon_is_reported(dashboard):
    set_hidden = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    count_requests = """() => {
        const real = fetch;
        window.asked = 0;
        window.fetch = (...args) => (window.asked++, real(...args));
    }"""
    async with dashboard(agent_of(["Hi."])) as (_, page):
        await page.clock.install()
        await page.reload()
        await expect(page.locator("#tree")).to_contain_text("planners")
        await page.evaluate(set_hidden, True)
        await page.evaluate(count_requests)
        await page.clock.run_for(5_000)
        assert await page.evaluate("asked") == 0

        await page.context.set_offline(True)
        await page.evaluate(set_hidden, False)
        await expect(page.get_by_role("status")).to_contain_text("unreachable")
        await page.context.set_offline(False)
        await expect(page.get_by_role("status")).to_have_text("Live")


async def test_it_works_under_a_prefix_behind_a_hosts_own_login(visit):
    async with Runtime([agent_of(["Hi."])], store=":memory:") as runtime:
        result = await runtime.run("shop", "go")
        host = Starlette(routes=[Mount("/ops/heeler", Api(runtime, host_authenticates=True))])
        async with serving_app(host) as url, visit(f"{url}/ops/heeler") as page:
            await show(page, result.task_id)
            await expect(page.locator(".texts")).to_contain_text("Hi.")
            await expect(page.get_by_label("Token")).to_be_hidden()
            await expect(button(page, "Sign out")).to_be_hidden()


async def test_a_page_from_another_origin_can_neither_read_nor_submit_nor_frame(browser):
    async def blank(request):
        return web.Response(text="<body>", content_type="text/html")

    attempts = """async ([url, token]) => {
        const body = JSON.stringify({ agent: "shop", input: "go" });
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
        const tries = [{}, { headers }, { method: "POST", headers, body }];
        const read = await Promise.allSettled(tries.map((it) => fetch(`${url}/v1/tasks`, it)));
        await fetch(`${url}/v1/tasks`, { method: "POST", mode: "no-cors", body }).catch(() => {});
        const frame = Object.assign(document.createElement("iframe"), { src: `${url}/` });
        await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
        return read.map((it) => it.status);
    }"""
    async with (
        Runtime([agent_of(["Hi."])], store=":memory:") as runtime,
        serving_api(runtime) as api,
        serving(blank) as elsewhere,
        await browser.new_context() as context,
    ):
        page = await context.new_page()
        await page.goto(elsewhere)
        async with page.expect_console_message(lambda it: "frame-ancestors" in it.text):
            assert await page.evaluate(attempts, [api.url, api.token]) == ["rejected"] * 3
        assert await runtime.tasks() == []


async def test_the_busy_shop_leaves_an_approval_and_residue(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = runpy.run_path(str(ROOT / "examples" / "busy_shop.py"))["app"]
    async with app, serving_api(app) as api, visit(api.url, f"#token={api.token}") as page:
        for prompt in ("Refund it", "Email it"):
            await app.submit("shop", prompt, limits=Limits(deadline=600, model=30))
        await expect(page.locator("#inbox li")).to_contain_text(["A-1042", "Email it"])
        executors = page.locator("#tree li", has_text=re.compile("^(reserve|charge)"))
        await page.get_by_role("button", name=re.compile(r"\d+ more")).click()
        await expect(executors).to_have_count(5)  # with their checks and undos
