"""The dashboard: one HTML document that holds no data, and reads the HTTP API beside it."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

__all__ = ["page"]

_STYLES = ("base.css", "panes.css", "waterfall.css")
# They become one module, so each sees the names of the others. main.js starts them.
_SCRIPTS = (
    "text.js",
    "dom.js",
    "api.js",
    "actions.js",
    "timeline.js",
    "waterfall.js",
    "task.js",
    "lists.js",
    "system.js",
    "main.js",
)


def page() -> tuple[bytes, dict[str, str]]:
    """The document, and the headers to send with it."""
    style, script = _read(*_STYLES), _read(*_SCRIPTS)
    inline = f'<style>{style}</style>\n<script type="module">{script}</script>\n'
    policy = (
        "default-src 'none'",
        f"script-src {_hash(script)}",
        f"style-src {_hash(style)}",
        "img-src data:",  # the icon
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
    return _read("index.html").replace("</head>", f"{inline}</head>").encode(), {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": "; ".join(policy),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }


def _read(*names: str) -> str:
    return "\n".join(files(__name__).joinpath(name).read_text("utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
