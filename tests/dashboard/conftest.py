import os
import shutil
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from heeler import Runtime
from tests.support.daemon import serving_api
from tests.support.waiting import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
REPORT_VIOLATIONS = (
    "addEventListener('securitypolicyviolation', (it) => reportError(it.violatedDirective))"
)
HURRY_POLLS = "{ const real = setTimeout; setTimeout = (it, ms) => real(it, Math.min(ms, 200)) }"

expect.set_options(timeout=PATIENCE * 1000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on the PATH.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        await browser.close()


@pytest.fixture(autouse=True)
def _nothing_leaks(caplog):
    """In place of the general check, which would take Chromium's own processes for leaks."""
    yield
    assert not [r for r in caplog.get_records("call") if r.name == "asyncio" and r.levelno >= 40]


@pytest.fixture
def visit(browser):
    """Opens a page, and checks that it had no error or violation, and asked nobody else."""

    @asynccontextmanager
    async def visit(url, fragment="", **options):
        errors, asked = [], []
        async with await browser.new_context(**options) as context:
            await context.add_init_script(REPORT_VIOLATIONS)
            await context.add_init_script(HURRY_POLLS)
            page = await context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("dialog", lambda dialog: errors.append(dialog.message))
            page.on("request", lambda request: asked.append(request.url))
            await page.goto(f"{url}/{fragment}")
            yield page
            assert await context.cookies() == []
        assert errors == []
        assert [it for it in asked if not it.startswith(f"{url}/")] == []

    return visit


@pytest.fixture
def dashboard(visit):
    """A runtime with these agents, and its dashboard, signed in."""

    @asynccontextmanager
    async def dashboard(*agents, **options):
        async with (
            Runtime(agents, store=":memory:", drain=0) as runtime,
            serving_api(runtime) as api,
            visit(api.url, f"#token={api.token}", **options) as page,
        ):
            yield runtime, page

    return dashboard
