"""The pages that a reader types along with, followed from an empty folder."""

import re

import pytest

from tests.docs.pages import blocks

# Each is a dozen programs in a row, which a starved machine takes minutes to start.
pytestmark = pytest.mark.timeout(600)


def test_the_tutorial_prints_what_it_shows(terminal):
    install, *steps = blocks(page="tutorial")
    assert "pip install" in install.text  # `make package` tries that
    for step in steps:
        terminal.follow(step)


def test_the_operators_commands_print_what_they_show_for_the_tutorials_app(terminal):
    files = [block for block in blocks(page="tutorial") if block.file]
    for step in files + blocks("console", "operating"):
        terminal.follow(step)


def test_no_other_page_has_a_transcript_that_nothing_follows():
    assert {block.page for block in blocks("console")} == {"tutorial", "operating"}


def test_the_readmes_daemon_answers_its_commands(terminal):
    script = "".join(it.text for it in blocks("sh", "README") if it.heading == "As a daemon")
    printed = "".join(map(terminal.type, script.replace("\\\n", "").splitlines()))
    assert '"status":"completed"' in printed
    assert "watchdog running" in printed


@pytest.mark.parametrize(
    "block", [it for it in blocks("python") if "asyncio.run(" in it.text], ids=str
)
def test_a_whole_program_prints_what_its_comments_say(block, terminal, tmp_path):
    (tmp_path / "program.py").write_text(block.text)
    printed = terminal.type("python program.py 2>program.log")
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", block.text)
