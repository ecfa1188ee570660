import enum
import functools
import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import msgspec
import pytest

from heeler import Agent, Context, Limits, Pool, command, tool
from heeler.testing import ScriptedModel

read = tool(effect="read")
SEEN = []
count = 0


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Line:
    sku: str
    units: Annotated[int, msgspec.Meta(ge=1)] = 1


@dataclass
class Folder:
    inside: list[Folder]


@read
async def order(
    ctx: Context,
    lines: list[Line],
    speed: Speed = Speed.SLOW,
    due: date | None = None,
    pay: Literal["card", "cash"] = "card",
    tip: float = 0.0,
):
    """Place an order.

    It ships the same day.

    Args:
        lines: What to order.
        due: When it must arrive.

    Returns:
        Nothing that the model needs to know.
    """
    return len(lines)


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = order.spec()
    properties = spec.parameters["properties"]
    assert spec.description == "Place an order.\n\nIt ships the same day."
    assert list(properties) == ["lines", "speed", "due", "pay", "tip"]
    assert spec.parameters["required"] == ["lines"]
    assert properties["lines"]["description"] == "What to order."
    assert properties["lines"]["items"]["properties"]["units"]["minimum"] == 1
    assert sorted(properties["speed"]["enum"]) == ["fast", "slow"]
    assert "$ref" not in json.dumps(spec.parameters)


def test_a_recursive_type_keeps_its_definitions():
    @read
    async def walk(folder: Folder): ...

    assert "Folder" in walk.spec().parameters["$defs"]


def test_arguments_arrive_typed():
    bound = order.check_arguments('{"lines": [{"sku": "A", "units": "5"}], "due": "2027-01-02"}')
    assert bound["lines"] == [Line("A", 5)]
    assert (bound["due"], bound["speed"]) == (date(2027, 1, 2), Speed.SLOW)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{}", "missing required field `lines`"),
        ('{"lines": [], "colour": 1}', "unknown field `colour`"),
        ('{"lines": [{"sku": "A", "units": 0}]}', r"lines\[0\].units"),
        ('{"lines": [], "tip": "nan"}', "finite"),
        ('{"lines": [], "ctx": 1}', "unknown field `ctx`"),
        ('{"lines": [', "truncated"),
        ("[]", "Expected `object`"),
        ('{"lines": ' + "[" * 150 + "]" * 150 + "}", "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        order.check_arguments(arguments)


async def test_the_function_stays_callable():
    assert await order(None, [Line("A")]) == 1
    assert order.__name__ == "order"


def uses_list():
    return [SEEN.append(n) for n in range(2)]


def uses_helper():
    return uses_list()


def assigns_global():
    global count
    count += 1


def closure(total):
    def inner():
        return total

    return inner


class Shop:
    def stock(self):
        return 1


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (uses_list, "module-level list 'SEEN'"),
        (uses_helper, "module-level list 'SEEN'"),
        (assigns_global, "module-level name 'count'"),
        (closure([]), "closure over 'total'"),
        (Shop().stock, "bound method"),
        (functools.partial(uses_list), "partial object"),
    ],
)
def test_a_plain_def_that_leans_on_the_host_must_choose_its_isolation(function, why):
    with pytest.raises(TypeError, match=f"{why}.*isolation='process'.*isolation='thread'"):
        tool(effect="read", name="it")(function)
    assert tool(effect="read", name="it", isolation="thread")(function).isolation == "thread"


def test_a_list_defined_below_the_tool_is_caught_by_the_agent():
    module = {"tool": tool, "__name__": __name__}
    exec("@tool(effect='read')\ndef note():\n    NOTES.append(1)\nNOTES = []", module)
    with pytest.raises(TypeError, match="module-level list 'NOTES'"):
        Agent("a", model=ScriptedModel([]), tools=[module["note"]])


def plain(): ...
def star(*names: str): ...
def late_context(n: int, ctx: Context): ...
def bare_context(ctx): ...


type Tree = list[Tree] | int


def undefined_type(row: Row): ...  # noqa: F821
def endless_type(tree: Tree): ...
def odd_type(shop: Shop): ...
def generator():
    yield


MODEL = ScriptedModel([])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tool(), "effect"),
        (lambda: tool(effect="reed")(plain), "Did you mean 'read'"),
        (lambda: tool(effect="read", timout=1)(plain), "Did you mean 'timeout'"),
        (lambda: tool(effect="read", timeout=-1)(plain), "timeout must be"),
        (lambda: tool(effect="read", isolation="loop")(plain), "would block the loop"),
        (lambda: tool(effect="read", isolation="thread", pool=Pool())(plain), "holds processes"),
        (lambda: read(lambda: 1), "Pass name="),
        (lambda: read(star), "cannot be passed by name"),
        (lambda: read(late_context), "must come first"),
        (lambda: read(bare_context), "ctx: Context"),
        (lambda: read(odd_type), "'shop'.*no JSON form"),
        (lambda: read(undefined_type), "'row'.*'Row' is not defined"),
        (lambda: read(endless_type), "'tree'.*contains itself"),
        (lambda: read(generator), "cannot be a generator"),
        (lambda: command("c", "ls -l", effect="read"), "no shell splits it"),
        (lambda: Pool(memory=512), "in bytes"),
        (lambda: Agent("a", model="gpt"), "model object"),
        (lambda: Agent("a", model=MODEL, tools=[plain]), "'plain' is not a tool"),
        (lambda: Agent("a", model=MODEL, tools=[order, order]), "two tools named 'order'"),
        (lambda: Limits(deadlin=1), "Did you mean 'deadline'"),
        (lambda: Limits(deadline=float("nan")), "finite"),
        (lambda: Limits(deadline=1, reserve=1), "leaves no time"),
        (lambda: Limits(max_steps=0), "at least 1"),
        (lambda: Pool(size=0), "at least 1"),
    ],
)
def test_mistakes_are_refused_where_they_are_made(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()


def test_limits_for_one_task_change_only_what_they_name():
    merged = Limits(deadline=5, max_steps=50).changed_by(Limits(deadline=600))
    assert merged == Limits(deadline=600, max_steps=50)


@pytest.mark.parametrize(
    ("template", "value", "argv"),
    [
        (["cat", "{x}"], "a b; $(c) {x}", ["cat", "a b; $(c) {x}"]),
        (["cat", "--", "{x}"], "-n", ["cat", "--", "-n"]),
        (["grep", "--regexp={x}"], "-n", ["grep", "--regexp=-n"]),
        (["awk", "{{print}}", "${HOME}", "{x}"], "f", ["awk", "{print}", "${HOME}", "f"]),
    ],
)
def test_a_value_in_a_command_stays_a_value(template, value, argv):
    assert command("c", template, effect="read").argv({"x": value}) == argv


@pytest.mark.parametrize(
    "start",
    [
        *("sh -c", "bash -ce", "bash -c -e", "sh -c --", "bash -c -o pipefail"),
        *("env A=1 /bin/bash -o pipefail -c", "python3 -uc", "node -e"),
    ],
)
def test_a_value_inside_a_script_is_refused(start):
    with pytest.raises(ValueError, match="inside a script"):
        command("c", [*start.split(), "echo {x}"], effect="read")
    assert command("c", [*start.split(), 'echo "$1"', "sh", "./{x}"], effect="read").argv(
        {"x": "a"}
    )


@pytest.mark.parametrize(("value", "message"), [("-rf", "taken as a flag"), ("a\0b", "NUL")])
def test_a_value_that_would_not_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        command("c", ["cat", "{x}"], effect="read").check_arguments(json.dumps({"x": value}))
