"""A request that continues an earlier one is the same as if it were encoded afresh."""

import pytest
from msgspec.structs import replace

from heeler import Agent, Runtime
from heeler.models import Message, Request, transcript
from tests.support.asking import DOUBLE, GO, answered, double, every_wire
from tests.support.wire import Thought

pytestmark = every_wire

CHANGES = {
    "nothing": lambda request: request,
    "the first message": lambda it: replace(it, messages=(Message("user", "hi"), *it.messages[1:])),
    "the instructions": lambda request: replace(request, instructions="Be brief."),
    "the tools": lambda request: replace(request, tools=(replace(DOUBLE, name="twice"),)),
    "the last step": lambda request: replace(request, may_call_tools=False),
    "a lost result": lambda request: replace(request, messages=request.messages[:-1]),
    "a note": lambda it: replace(it, messages=(*it.messages, Message("user", "Hurry."))),
}


def calling(wire):
    return wire.reply(Thought("Hm."), "So.", ("double", {"n": 1}), ("double", {"n": 2}))


@pytest.fixture
def mended(monkeypatch):
    """How many messages each request had to encode."""
    counts, mend = [], transcript.mend

    def counting(messages, *rest):
        counts.append(len(messages))
        return mend(messages, *rest)

    monkeypatch.setattr(transcript, "mend", counting)
    return counts


@pytest.mark.parametrize("opening", [(GO,), (GO, Message("assistant", "Well?"))], ids=["", "reply"])
async def test_the_body_is_that_of_a_fresh_client_whatever_has_changed(server, wire, opening):
    model = server.model(wire=wire)
    async with model.connect() as respond:
        for what, change in CHANGES.items():
            server.replies += [calling(wire), calling(wire), wire.reply("a"), wire.reply("a")]
            request = Request("Hi.", opening, (DOUBLE,), True)
            for _ in range(2):
                reply = await respond(request)
                request = replace(request, messages=(*request.messages, *answered(reply.message)))
            await respond(change(request))
            async with model.connect() as fresh:
                await fresh(change(request))
            assert server.requests[-2] == server.requests[-1], what


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, [1, 3, 3, 3]), ("MAX_KEPT", [1, 4, 7, 10]), ("MAX_KEPT_BYTES", [1, 4, 7, 10])],
)
async def test_a_task_encodes_only_its_new_messages_while_there_is_room(
    server, wire, mended, monkeypatch, limit, expected
):
    if limit:
        monkeypatch.setattr(transcript, limit, 0)
    model = server.model(*(calling(wire) for _ in range(3)), wire.reply("Done."), wire=wire)
    async with Runtime([Agent("a", model=model, tools=[double])], store=":memory:") as runtime:
        assert (await runtime.run("a", "go")).output == "Done."
    assert mended == expected
