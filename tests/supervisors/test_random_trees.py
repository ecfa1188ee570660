"""Crashes, hangs and stops the children of random trees, on virtual time.

`Model` says in a few recursive lines what the rules require. After every action, the real tree must
have done exactly the same, in the same order.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial

import looptime
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from heeler import ActorDeadError, Child, GaveUp, Supervisor
from tests.support.puppet import Stage, crash, hang, leave
from tests.support.waiting import forever

WITHIN = 4.9
DEADLINE = 0.001


@dataclass(eq=False)
class Node:
    restart: str
    strategy: str = ""
    max_restarts: int = 0
    specified: list = field(default_factory=list)
    name: str = ""
    parent: Node = None
    children: list = field(default_factory=list)
    running: bool = False
    restarts: list = field(default_factory=list)

    def walk(self):
        yield self
        for child in self.specified:
            yield from child.walk()


RESTARTS = st.sampled_from(["permanent", "permanent", "transient", "temporary"])
STRATEGIES = st.sampled_from(["one_for_one", "one_for_all", "rest_for_one"])


def supervisors(children, budgets=(0, 1, 2, 3)):
    members = st.lists(children, min_size=1, max_size=4)
    return st.builds(Node, RESTARTS, STRATEGIES, st.sampled_from(budgets), members)


WORKERS = st.builds(Node, RESTARTS)
TREES = supervisors(WORKERS | supervisors(WORKERS | supervisors(WORKERS)), budgets=(2, 5, 9))


class Model:
    def __init__(self):
        self.log = []
        self.failing_starts = set()

    def start(self, node):
        """Returns whether it came up."""
        if node.strategy:
            node.children, node.restarts = list(node.specified), []
            for child in node.children:
                if not self.start(child):
                    self.stop_children(node)
                    return False
        else:
            self.log.append(f"start {node.name}")
            if node in self.failing_starts:
                self.failing_starts.remove(node)
                self.log.append(f"fail {node.name}")
                return False
        node.running = True
        return True

    def stop(self, node):
        if node.running and not node.strategy:
            self.log.append(f"stop {node.name}")
        self.stop_children(node)

    def stop_children(self, node):
        for child in reversed(node.children):
            self.stop(child)
        node.running = False

    def retire(self, node):
        if node.restart == "temporary":
            node.parent.children.remove(node)

    def exited(self, node, now, *, failed):
        node.running = False
        if node.parent is None:
            return
        if node.restart == "permanent" or (node.restart == "transient" and failed):
            self.restart(node, now)
        else:
            self.retire(node)

    def restart(self, node, now):
        parent = node.parent
        parent.restarts = [at for at in parent.restarts if now - at < WITHIN] + [now]
        if len(parent.restarts) > parent.max_restarts:
            self.stop_children(parent)
            return self.exited(parent, now, failed=True)
        group = {
            "one_for_one": [node],
            "one_for_all": list(parent.children),
            "rest_for_one": parent.children[parent.children.index(node) :],
        }[parent.strategy]
        for member in reversed(group):
            self.stop(member)
            self.retire(member)
        for member in group:
            if member.restart != "temporary" and not self.start(member):
                return self.restart(member, now)
        return None


class RandomTree(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        logging.disable(logging.ERROR)
        self.loop = looptime.patch_event_loop(asyncio.new_event_loop())
        self.loop.setup_looptime(noop_cycles=1)
        self.stage, self.model, self.owner = Stage(), Model(), None

    def build(self, node):
        children = [
            Child(child.name, partial(self.build, child), restart=child.restart)
            if child.strategy
            else self.stage.child(child.name, restart=child.restart, deadline=DEADLINE)
            for child in node.specified
        ]
        options = {"max_restarts": node.max_restarts, "within": WITHIN, "max_in_a_row": 999}
        return Supervisor(
            children, strategy=node.strategy, backoff=0, on_dead_letter=lambda _: None, **options
        )

    async def own(self):
        async with self.build(self.root) as self.tree:
            await forever()

    def supervisor_of(self, node):
        parent = node.parent
        return self.supervisor_of(parent).subtree(parent.name) if parent.parent else self.tree

    def advance(self, seconds=1):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def workers(self, *, running=True):
        return [node for node in self.root.walk() if not node.strategy and node.running == running]

    def listed(self):
        return [child for node in self.root.walk() if node.running for child in node.children]

    @initialize(root=TREES)
    def plant(self, root):
        self.root, self.addresses = root, {}
        for number, node in enumerate(root.walk()):
            node.name = f"n{number}"
            for child in node.specified:
                child.parent = node
        self.model.start(root)
        self.owner = self.loop.create_task(self.own())
        self.advance()

    @precondition(lambda self: self.workers())
    @rule(data=st.data(), action=st.sampled_from([crash, hang, leave]))
    def end_a_worker(self, data, action):
        node = data.draw(st.sampled_from(self.workers()))
        address = self.supervisor_of(node)[node.name]
        address.tell(action)
        queued = self.loop.create_task(address.ask("queued"))
        self.model.log.append(f"{'stop' if action is leave else 'fail'} {node.name}")
        self.model.exited(node, self.loop.time(), failed=action is not leave)
        self.advance()
        # Nobody is left waiting, and whoever was restarted has answered.
        assert queued.done()
        assert isinstance(queued.exception(), (ActorDeadError, type(None)))
        ancestors_kept = all(up.restart != "temporary" for up in self.lineage(node))
        if node.running and node.restart == "permanent" and ancestors_kept:
            assert queued.result() == "queued"

    def lineage(self, node):
        return [node, *self.lineage(node.parent)] if node.parent else []

    @precondition(lambda self: self.workers())
    @rule(data=st.data())
    def make_the_next_start_fail(self, data):
        node = data.draw(st.sampled_from(self.workers()))
        self.model.failing_starts.add(node)
        self.stage.on(f"start {node.name}", crash)

    @precondition(lambda self: self.listed())
    @rule(data=st.data())
    def stop_a_child(self, data):
        node = data.draw(st.sampled_from(self.listed()))
        self.loop.run_until_complete(self.supervisor_of(node).stop_child(node.name))
        self.model.stop(node)
        self.model.retire(node)

    @rule(seconds=st.integers(1, 6))
    def let_time_pass(self, seconds):
        self.advance(seconds)

    @invariant()
    def the_tree_did_what_the_model_did(self):
        assert self.stage.log == self.model.log
        if not self.root.running:
            assert isinstance(self.owner.exception(), GaveUp)
        for node in self.listed():
            actual = {child.id: child.state for child in self.supervisor_of(node).children()}
            siblings = node.parent.children
            assert actual == {it.name: "running" if it.running else "stopped" for it in siblings}

    def teardown(self):
        try:
            if self.owner is not None:
                self.owner.cancel()
                self.model.stop(self.root)
                self.advance()
                assert self.stage.log == self.model.log
                assert asyncio.all_tasks(self.loop) == set()
        finally:
            self.loop.close()
            logging.disable(logging.NOTSET)


TestRandomTrees = RandomTree.TestCase
TestRandomTrees.settings = settings(max_examples=150, stateful_step_count=25)
