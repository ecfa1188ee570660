"""What the dashboard's tests share."""

from playwright.async_api import expect

from heeler import Agent, Limits, tool
from heeler.testing import Call, ScriptedModel


def agent_of(script, *tools, name="shop", **limits):
    return Agent(name, model=ScriptedModel(script), tools=tools, limits=Limits(**limits))


def payer():
    """An agent that asks to pay whoever its prompt names, and the list of those it has paid."""
    paid = []

    @tool(effect="keyed", approval=True)
    async def pay(to: str, account: int) -> None:
        """Pay."""
        paid.append(to)

    def ask(request):
        return Call("pay", {"to": request.messages[0].content, "account": 2**53 + 1})

    return agent_of([ask, "Done."], pay), paid


async def show(page, task_id):
    await page.evaluate("id => location.hash = `#/tasks/${id}`", task_id)
    await expect(page.locator(".notes code")).to_have_text(task_id)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def rows(page, name):
    return page.locator(".row", has=page.locator(f".name[title='{name}']"))
