"""The OpenAPI document, tried against the API that it describes."""

import asyncio
import sys
from pathlib import Path

from heeler.telemetry import Metrics
from heeler.testing import Call
from tests.support.daemon import daemon_of
from tests.support.shop import Acts

# What no schema can say: a history must be one that a provider takes, a reserve must be less than
# its deadline, and a key must not have been used for other input.
SETTINGS = """
[[operations]]
include-operation-id = "submit"
checks.positive_data_acceptance.expected-statuses = ["2xx", "422"]

[[operations]]
include-operation-id = "events"
parameters."Last-Event-ID" = "1"
"""


async def test_schemathesis_finds_no_reply_that_the_document_does_not_allow(path, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    tools = [Acts(then=ConnectionResetError()).tool("write", breaker=None)]
    script = [Call("order"), "done"]
    async with daemon_of(script, tools, store=path, observers=[Metrics()]) as (api, runtime):
        run = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{api.url}/openapi.json", "--header", f"Authorization: Bearer {api.token}"),
            *("--checks", "all", "--max-examples", "15", "--seed", "1", "--no-color"),
            *("--generation-database", "none", "--suppress-health-check", "all"),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        report, _ = await run.communicate()
        assert run.returncode == 0, report.decode()
        assert len(await runtime.tasks()) > 5
