"""Turns a request's body, query and headers into what the desk takes."""

import asyncio
import codecs
import re
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request

from heeler.desk.errors import Invalid
from heeler.desk.forms import Following, Form, LimitsForm
from heeler.desk.tokens import check_key
from heeler.intake import TRACEPARENT
from heeler.supervisors.options import nearest

BODY_WITHIN = 30.0
_UNKNOWN_FIELD = re.compile(r"unknown field `(.*?)`( - at `\$\.limits`)?")


async def read_form(request: Request, form: type[Form], max_body: int) -> Any:
    try:
        if request.method != "POST":
            return _read_query(request, form)
        if request.scope["query_string"]:  # or ?undo=false would be ignored, and the undos run
            raise Invalid("A POST takes its options in a JSON body, and none in the query.")
        return msgspec.json.decode(await _body(request, max_body) or b"{}", type=form)
    except msgspec.ValidationError as error:
        unknown = _UNKNOWN_FIELD.search(str(error))
        fields = (LimitsForm if unknown and unknown[2] else form).__struct_fields__
        raise Invalid(f"{error}.{nearest(unknown[1][:100], fields) if unknown else ''}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"The body must be JSON, in UTF-8. {error}.") from None
    except RecursionError:
        raise Invalid("The body is nested too deeply.") from None


def idempotency_key(request: Request) -> str | None:
    """With or without the quotes that the draft standard puts round it."""
    if not (keys := request.headers.getlist("idempotency-key")):
        return None
    if len(keys) > 1:
        raise Invalid("Idempotency-Key may be given once.")
    key = keys[0].strip()
    return check_key(key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key)


def trace_of(request: Request) -> str | None:
    """The standard has a bad one ignored."""
    given = request.headers.get("traceparent")
    return given if given and TRACEPARENT.fullmatch(given) else None


def _read_query(request: Request, form: type[Form]) -> Form:
    query = dict(request.query_params)
    if len(query) < len(request.query_params.multi_items()):
        raise Invalid("Each parameter of the query may be given once.")
    filled = msgspec.convert(query, form, strict=False)
    for name in (name for name in query if getattr(filled, name) is None):
        raise Invalid(f"`{name}` cannot be null. Leave it out.")
    if form is Following and (last := request.headers.get("last-event-id")):
        # A browser that reconnects repeats its first query.
        return msgspec.convert(query | {"after": last}, form, strict=False)
    return filled


async def _body(request: Request, max_body: int) -> bytes:
    body, declared = bytearray(), request.headers.get("content-length", "")
    size = int(declared) if declared.isdecimal() else 0
    try:
        async with asyncio.timeout(BODY_WITHIN):
            more = size <= max_body
            while more:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise HTTPException(400, "The client left before it had sent the body.")
                body += message.get("body", b"")
                more = message.get("more_body", False) and len(body) <= max_body
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {BODY_WITHIN:g} s.") from None
    if max(size, len(body)) > max_body:
        raise HTTPException(413, f"The body is over the limit of {max_body:,} bytes.")
    return bytes(body).removeprefix(codecs.BOM_UTF8)
