"""Works out time limits from what the journal shows of tools and models."""

from heeler.advice.figures import Advice, ModelAdvice, Timing, ToolAdvice, advise
from heeler.advice.writing import as_toml

__all__ = ["Advice", "ModelAdvice", "Timing", "ToolAdvice", "advise", "as_toml"]
