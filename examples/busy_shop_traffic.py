"""Sends customers to a daemon that serves busy_shop.py, whose token is in HEELER_TOKEN.

With --screenshot it also takes the dashboard's picture, which needs playwright and Chromium.
"""

import argparse
import json
import os
import shutil
import time
from urllib.parse import quote
from urllib.request import Request, urlopen

PROMPTS = [
    *(f"What do buyers say of the {it}?" for it in ("desk", "lamp", "rug", "sofa", "stool")),
    "Is the oak shelf in stock?",
    "Refund A-1042, it came broken",
    "Restart the stock executor",
    "Is the linen armchair in stock?",
    "Email me the receipt for A-1038",
    "Order the walnut desk for Friday",
    "Return the brass lamp from A-0977",
    "Is the floor lamp in stock?",
    "Is the wool rug in stock?",
]


def submit(url: str, token: str, prompt: str) -> str:
    body = json.dumps({"agent": "shop", "input": prompt}).encode()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(f"{url}/v1/tasks", body, headers), timeout=10) as response:
        return json.load(response)["id"]


def photograph(url: str, token: str, path: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        size = {"width": 1400, "height": 850}
        page = browser.new_page(viewport=size, device_scale_factor=2, color_scheme="dark")
        page.goto(f"{url}/#token={quote(token)}")
        order = page.locator("#tasks a", has_text="Order the walnut desk").first
        order.get_by_text("deadline exhausted").click()
        page.mouse.move(0, 0)
        page.get_by_text("Stopped by").wait_for()
        page.screenshot(path=path)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url", help="such as http://127.0.0.1:8000")
parser.add_argument("--screenshot", metavar="FILE")
options = parser.parse_args()
url, token = options.url.rstrip("/"), os.environ.get("HEELER_TOKEN")
if not token:
    parser.error("Set HEELER_TOKEN to the daemon's token.")
for prompt in PROMPTS:
    print(submit(url, token, prompt), prompt)
    time.sleep(0.8)
if options.screenshot:
    photograph(url, token, options.screenshot)
