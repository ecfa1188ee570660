"""Turns the result of an MCP tool into a value."""

import msgspec
from mcp import types


def value_of(result: types.CallToolResult) -> object:
    """Structured content if there is any, since the text beside it only repeats it."""
    data = result.structured_content
    if data is None:
        return text_of(result)
    if others := [block for block in result.content if not isinstance(block, types.TextContent)]:
        return "\n".join([msgspec.json.encode(data).decode(), *map(_describe, others)])
    # Python servers wrap whatever is not an object.
    return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data


def text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(map(_describe, result.content))


def _describe(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link to resource {block.uri}: {block.description or block.name}]"
    if not isinstance(block, types.EmbeddedResource):
        return _left_out(block.type, block.mime_type, block.data)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return _left_out(f"resource {resource.uri}", resource.mime_type, resource.blob)


def _left_out(what: str, media_type: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what}, {media_type or 'binary'}, {size:,} bytes: not shown]"
