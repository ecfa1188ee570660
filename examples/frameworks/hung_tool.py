"""The tool that the three agents beside this file share. It starts a process, and both hang."""

import os
import subprocess
import time
from pathlib import Path

import psutil

from heeler import tool

PIDS = Path("convert.pids")


@tool(effect="read", timeout=2, retries=0)
def convert(path: str) -> str:
    """Turn a document into text."""
    child = subprocess.Popen(["sleep", "10"], start_new_session=True)
    PIDS.write_text(f"{os.getpid()} {child.pid}")
    time.sleep(10)
    return "too late"


def report(told: str) -> None:
    """Each agent calls this as its model is handed the tool's result."""
    print("The model is told:", told)
    for name, pid in zip(["tool", "child"], PIDS.read_text().split(), strict=True):
        print(f"The {name}, process {pid}, is", "alive" if psutil.pid_exists(int(pid)) else "gone")
    PIDS.unlink()
