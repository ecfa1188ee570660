"""An agent for any server that speaks Chat Completions.

    export MODEL_URL=http://127.0.0.1:8080/v1 MODEL_NAME=some-model MODEL_KEY=...
    heeler run examples/weather.py:agent "What is the weather in Rome?"

Ask about Lima, and the tool hangs until it is killed. A very small model needs the example
exchanges in weather_history.json: add `--history examples/weather_history.json`.
"""

import os
import time

from heeler import Agent, Limits, tool
from heeler.models import OpenAIChat


@tool(effect="read", timeout=2, retries=0)
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    if city == "Lima":
        print(f"process {os.getpid()} is waiting for the station")
        time.sleep(15)
    return "sunny, 24 C"  # a stand-in for a real forecast


agent = Agent(
    "weather",
    model=OpenAIChat(
        os.environ.get("MODEL_NAME", "local"),
        base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:8080/v1"),
        api_key=os.environ.get("MODEL_KEY"),
        temperature=0,
        max_tokens=200,
    ),
    instructions="You report the weather.",
    tools=[get_weather],
    limits=Limits(deadline=60, max_steps=4),
)
