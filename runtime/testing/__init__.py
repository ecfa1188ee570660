"""Test agents without a provider. Only the model is scripted: tools and limits are real."""

from heeler.testing.contexts import context
from heeler.testing.faults import HANG, LOST_REPLY, with_faults
from heeler.testing.scripted import Call, ScriptedModel, Turn
from heeler.testing.virtual_time import VirtualTimeLoop, run_on_virtual_time

__all__ = [
    "HANG",
    "LOST_REPLY",
    "Call",
    "ScriptedModel",
    "Turn",
    "VirtualTimeLoop",
    "context",
    "run_on_virtual_time",
    "with_faults",
]
