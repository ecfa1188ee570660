"""Secrets that the runtime knows reach no program, journal, log or model."""

import json
import os
from urllib.parse import quote

import pytest

from heeler import Agent, Context, Runtime, command, tool
from heeler.testing import Call
from tests.support.agents import scripted
from tests.support.model_server import KEY, calls, says

TOKEN = 'tok/"en\\-0123456789'


def leak_from_a_worker(ctx: Context):
    print(os.environ["SHOP_TOKEN"])
    ctx.progress(os.environ["SHOP_TOKEN"])
    return {"own": os.environ["MODEL_KEY"], "child": ctx.exec(["env"], env=os.environ).stdout}


async def leak_in_errors(ctx: Context):
    ctx.defer(int, TOKEN)
    raise ValueError(f"{json.dumps(TOKEN)} {quote(TOKEN, safe='')} {KEY}")


async def leak_in_state(ctx: Context):
    ctx.state["token"] = TOKEN


async def test_m13_no_key_is_in_an_environment_the_journal_the_logs_or_a_request(
    server, path, monkeypatch, caplog
):
    monkeypatch.setenv("MODEL_KEY", KEY)
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    tools = [
        command("plain", ["env"], effect="read"),
        command("whole", ["env"], effect="read", env=os.environ, max_output=10**6),
        *map(tool(effect="read"), (leak_from_a_worker, leak_in_errors, leak_in_state)),
    ]
    model = server.model(calls(*((it.name, {}) for it in tools)), says("Done."))
    agent = Agent("a", model=model, tools=tools, instructions=f"Use {TOKEN}.")
    async with Runtime([agent], store=path, secrets=[TOKEN]) as runtime:
        result = await runtime.run(agent, f"My key is {KEY}.")

    plain, whole, worker, errors, state = result.calls
    for printed in (plain.value["stdout"], whole.value["stdout"], worker.value["child"]):
        assert ("PATH=" in printed, "MODEL_KEY" in printed, "SHOP_TOKEN" in printed) == (
            True,
            False,
            False,
        )
    assert (worker.value["own"], worker.printed) == ("[secret]", "[secret]\n")
    assert errors.error.message.count("[secret]") == 3
    assert "cannot hold a secret" in state.error.message
    assert "deferred clean-up" in caplog.text
    for text in (
        path.read_bytes().decode("latin-1"),
        caplog.text,
        repr(server.requests),
        repr(result),
    ):
        assert "0123456789" not in text


async def test_what_code_goes_by_is_refused_and_not_changed():
    async def use(token: str):
        pass

    async with Runtime([scripted([Call("x")])], store=":memory:", secrets=[TOKEN]) as runtime:
        with pytest.raises(ValueError, match="cannot hold a secret"):
            await runtime.run("test", "go", data={"token": TOKEN})
        with pytest.raises(ValueError, match="cannot hold a secret"):
            await runtime.call(tool(effect="read")(use), {"token": TOKEN})


@pytest.mark.parametrize("secrets", ["one long secret", ["short"], [None]])
def test_secrets_that_cannot_be_hidden_are_refused(secrets):
    with pytest.raises((TypeError, ValueError), match="secret"):
        Runtime(secrets=secrets)
