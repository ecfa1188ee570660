r"""A support agent on the web. Its workers share one journal, so any of them serves any request.

    uvicorn support_agent:app --app-dir examples --workers 2 --timeout-graceful-shutdown 5

    curl localhost:8000/messages -H 'X-Demo-User: ann' -H 'Idempotency-Key: 1' \
        --json '{"text": "Please refund A-1."}'
    curl localhost:8000/tasks/TASK/events -H 'X-Demo-User: ann' -N
    curl localhost:8000/tasks/TASK/calls/CALL/approve -H 'X-Demo-User: sam' -X POST

It needs `fastapi` and `uvicorn`. For a real model, set MODEL_URL, MODEL_NAME and MODEL_KEY.
"""

import os
import re
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from heeler import Agent, Context, KeyConflict, Reject, Runtime, Task, UnknownTask, tool
from heeler.models import OpenAIChat
from heeler.testing import Call, ScriptedModel

STAFF = {"sam"}
ORDERS = (("ann", "A-1"), ("bob", "B-2"))


@tool(effect="write", approval=True)
def refund(ctx: Context, order: str) -> str:
    """Refund one of the customer's orders."""
    if (ctx.user, order) not in ORDERS:  # the model cannot choose `ctx.user`
        raise Reject(f"This customer has no order {order}.")
    with open("refunds.txt", "a") as payments:  # a stand-in for a payment service
        print(ctx.user, order, file=payments)
    return f"Refunded {order}."


def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.content if last.content.startswith("Refunded") else "I could not refund that."
    if order := re.search(r"[A-Z]-\d+", last.content):
        return Call("refund", {"order": order[0]})
    return f"You began with: {request.messages[0].content}"


if url := os.environ.get("MODEL_URL"):
    name, key = os.environ.get("MODEL_NAME", "local"), os.environ.get("MODEL_KEY")
    model = OpenAIChat(name, base_url=url, api_key=key)
else:
    model = ScriptedModel(script, stream=True)

agent = Agent("support", model=model, instructions="You help a shop's customers.", tools=[refund])
runtime = Runtime([agent])  # its journal is the one that `heeler tasks` reads


@asynccontextmanager
async def lifespan(app):
    async with runtime:
        yield


app = FastAPI(lifespan=lifespan)


async def signed_in(x_demo_user: Annotated[str, Header(min_length=1, max_length=100)]) -> str:
    """A STAND-IN FOR AUTHENTICATION: it believes whatever the caller says. Put yours here."""
    return x_demo_user


User = Annotated[str, Depends(signed_in)]


async def visible_task(task_id: str, user: User) -> Task:
    """To a customer, another's task looks like one that does not exist."""
    try:
        task = await runtime.task(task_id)
    except UnknownTask:
        raise HTTPException(404) from None
    summary = await task.summary()
    if user != summary.user and user not in STAFF:
        raise HTTPException(404)
    return task


VisibleTask = Annotated[Task, Depends(visible_task)]


@app.post("/messages", status_code=202)
async def send(
    user: User,
    text: Annotated[str, Body(embed=True, max_length=10_000)],
    idempotency_key: Annotated[str, Header(min_length=1, max_length=100)],
):
    """A request that is sent again finds the same task. Each user has a session of their own."""
    try:
        task = await runtime.submit(agent, text, user=user, session="chat", key=idempotency_key)
    except KeyConflict:
        raise HTTPException(409, "That key was used for another message.") from None
    return {"task": task.id}


SHOWN = {  # the events that a customer sees, and their fields
    "model_started": [],
    "model_text": ["text"],
    "text_discarded": [],  # drop the text since `model_started`
    "approval_asked": ["call_id", "tool", "args"],
    "task_ended": ["status", "output"],  # close the stream, or a browser reconnects
}


@app.get("/tasks/{task_id}/events", response_class=EventSourceResponse)
async def follow(task: VisibleTask, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0):
    """A client that reconnects with Last-Event-ID misses nothing, and gets nothing twice."""
    async for event in task.events(after=last_event_id):
        if event.kind in SHOWN:
            data = {field: getattr(event, field) for field in SHOWN[event.kind]}
            yield ServerSentEvent(id=str(event.seq), event=event.kind, data=data)


@app.post("/tasks/{task_id}/calls/{call_id}/{verdict}", status_code=204)
async def decide(task: VisibleTask, call_id: str, verdict: Literal["approve", "deny"], user: User):
    if user not in STAFF:
        raise HTTPException(403, "Only staff decide on refunds.")
    try:
        await (task.approve if verdict == "approve" else task.deny)(call_id, by=user)
    except ValueError as error:  # it has expired, or was decided the other way
        raise HTTPException(409, str(error)) from None
