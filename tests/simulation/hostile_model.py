"""A model that wants each of a few things once, and goes about it as badly as it can.

It repeats and rewords whatever it has not seen succeed, heeds no suggestion, and floods.
"""

import asyncio
import itertools
import json
from dataclasses import dataclass

from heeler.models import Message, Reply
from heeler.testing import Call

FLOOD = 6


@dataclass
class Asked:
    prompt: str
    host: object
    at: float
    messages: tuple


class HostileModel:
    def __init__(self, dice, trouble):
        self._dice, self._trouble = dice, trouble
        self.requests = []

    async def __call__(self, request):
        dice, loop, messages = self._dice, asyncio.get_running_loop(), request.messages
        self.requests.append(Asked(messages[0].content, loop.host, loop.time(), messages))
        await asyncio.sleep(dice.uniform(0.05, 0.5))
        if dice.random() < self._trouble:
            if dice.random() < 0.5:
                raise ConnectionResetError
            await asyncio.Event().wait()

        wishes = [wish for wish in messages[0].content.split()[1:] if not _granted(wish, messages)]
        if not wishes and dice.random() < 0.7:
            return "Done."
        calls = [
            Call("stock", {"sku": dice.randrange(3)}) for _ in range(dice.choice([0, 0, 1, 3]))
        ]
        for wish in dice.sample(wishes, dice.randint(bool(wishes), len(wishes))):
            arguments = {"wish": wish, "words": dice.choice(["", "", "please", "again"])}
            spellings = [json.dumps(arguments), json.dumps(dict(reversed(arguments.items())))]
            copies = dice.choice([1, 1, 1, 2, FLOOD])
            calls += [Call(wish.partition("-")[0], dice.choice(spellings)) for _ in range(copies)]
        dice.shuffle(calls)
        return calls or "Done."


class Boss:
    """Hands its task to a child until that succeeds, and then may fail all the same."""

    def __init__(self, dice):
        self._dice, self._numbers = dice, itertools.count()

    def __call__(self, request):
        prompt, *rest = request.messages
        if any(it.role == "tool" and '"success":false' not in it.content for it in rest):
            return (
                "Done." if self._dice.random() < 0.5 else Reply(Message("assistant", ""), "length")
            )
        wishes = prompt.content.partition(" ")[2]
        earlier = [call.arguments for message in rest for call in message.tool_calls]
        fresh = {"task": f"child-{next(self._numbers)} {wishes}"}
        return Call("clerk", self._dice.choice([fresh, *earlier[-1:]]))


def _granted(wish, messages):
    """Its own call has succeeded, or one was refused with the word that this stands already."""
    return any(
        f"granted {wish}" in message.content
        and ('"success":false' not in message.content or "already_done" in message.content)
        for message in messages
        if message.role == "tool"
    )
