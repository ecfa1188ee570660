"""Clients for model providers, and the types with which to write your own."""

from heeler.actors.errors import ModelError
from heeler.actors.model import Message, Model, Native, Reply, Request, ToolCall, ToolSpec, Usage
from heeler.models.openai_chat import OpenAIChat

__all__ = [
    "Message",
    "Model",
    "ModelError",
    "Native",
    "OpenAIChat",
    "Reply",
    "Request",
    "ToolCall",
    "ToolSpec",
    "Usage",
]
