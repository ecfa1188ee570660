"""Shows lists and trees in a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from heeler.actors.store import TaskSummary
from heeler.cli.render import brief, coloured, counted, describe_request, duration, moment
from heeler.views import ApprovalPage, ModelView, Node, ToolView, TreeView, Workforce

_WAITS_FOR = {"adoption": "a runtime", "person": "a person"}
_PLANNERS_SHOWN = 20


def task_table(tasks: Sequence[TaskSummary]) -> Table:
    table = _table("ID", "SUBMITTED", "STATUS", "WAITS FOR", "TOOK", "AGENT", "PROMPT")
    for task in tasks:
        table.add_row(
            task.id,
            moment(task.submitted_at),
            coloured(task.status),
            _WAITS_FOR.get(task.needs, ""),
            duration((task.ended_at - task.submitted_at) * 1000) if task.ended_at else "",
            Text(brief(task.agent, 24)),
            Text(brief(task.prompt, 48)),
        )
    return table


def approval_lines(page: ApprovalPage) -> Iterator[str]:
    for each in page.approvals:
        whose = brief(each.agent) + (f" for {brief(each.user)}" if each.user else "")
        yield f"Task {each.task_id} of {whose}, until {moment(each.expires_at)}"
        yield f"  {describe_request(each)}"
    if page.next:
        yield "There are more: raise --limit."
    elif not page.approvals:
        yield "No call waits for a person."


def tool_table(workforce: Workforce) -> Table:
    table = _table(
        "NAME", "EFFECT", "RUNS IN", "TIMEOUT", "RETRIES", "RUNNING", "WAITING", "BREAKER", "HEALTH"
    )
    for tool in workforce.tools:
        running = f"{tool.running} of {tool.concurrency}" if tool.concurrency else str(tool.running)
        table.add_row(
            *(tool.name, tool.effect, tool.isolation, duration(tool.timeout * 1000)),
            *(str(tool.retries), running, str(tool.waiting), _breaker(tool)),
            Text(f"withdrawn: {brief(tool.withdrawn, 60)}", "red") if tool.withdrawn else "",
        )
    for model in workforce.models:
        table.add_row(Text(brief(model.name, 64)), "model", *[""] * 5, _breaker(model))
    return table


def tree(view: TreeView) -> Group:
    runtimes = _table("RUNTIME", "HOST", "PID", "TASKS", "SLOTS", "LEASE", "AGENTS")
    for peer in view.runtimes:
        runtimes.add_row(
            f"{peer.id} (this one)" if peer.id == view.self else peer.id,
            Text(brief(peer.host, 40)),
            *(str(peer.pid), f"{peer.tasks:,}"),
            "" if peer.slots is None else f"{peer.slots:,}" if peer.slots else "only submits",
            coloured("gone") if peer.gone else f"{peer.lease_left:.0f} s left",
            Text(brief(", ".join(peer.agents), 60)),
        )
    queue = [f"Waiting for a runtime: {counted(view.queued, 'task')}."] if view.queued else []
    if view.root is None:
        found = runtimes if view.runtimes else "No runtime has this journal open."
        return Group(found, *queue, "For the actors of a daemon, give its --url.")
    root = Tree(Text.assemble(_label(view.root), f"  {view.tasks:,} of {view.max_tasks:,} tasks"))
    _grow(root, view.root)
    return Group(root, "", runtimes, *queue) if view.runtimes else Group(root)


def _grow(branch: Tree, node: Node) -> None:
    shown = node.children[:_PLANNERS_SHOWN] if node.id == "planners" else node.children
    for child in shown:
        _grow(branch.add(_label(child)), child)
    if more := node.more + len(node.children) - len(shown):
        branch.add(Text(f"and {more:,} more", "dim"))


def _label(node: Node) -> Text:
    notes = {
        counted(node.restarts, "restart"): node.restarts,
        f"{node.mailbox:,} in its mailbox": node.mailbox,
        f"busy for {duration(node.busy_for * 1000)}": node.busy_for >= 1,
        f"last error: {brief(node.last_error or '', 100)}": node.last_error,
        f"abandoned: {brief(', '.join(node.abandoned), 100)}": node.abandoned,
    }
    said = "".join(f", {note}" for note, applies in notes.items() if applies)
    return Text.assemble((brief(node.id), "bold"), " ", coloured(node.state), said)


def _breaker(part: ToolView | ModelView) -> Text:
    left = f" for {duration(part.open_for * 1000)}" if part.breaker == "open" else ""
    return Text.assemble(coloured(part.breaker), left)


def _table(*titles: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        table.add_column(title, no_wrap=True)
    return table
