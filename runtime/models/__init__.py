"""Clients for model providers, and the types with which to write your own."""

from heeler.actors.errors import ModelError
from heeler.actors.model import Message, Model, Native, Reply, Request, ToolCall, ToolSpec, Usage
from heeler.models.anthropic_messages import Anthropic
from heeler.models.openai_chat import OpenAIChat
from heeler.models.openai_responses import OpenAIResponses

__all__ = [
    "Anthropic",
    "Message",
    "Model",
    "ModelError",
    "Native",
    "OpenAIChat",
    "OpenAIResponses",
    "Reply",
    "Request",
    "ToolCall",
    "ToolSpec",
    "Usage",
]
