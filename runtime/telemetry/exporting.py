"""Sets up tracing for a process that has no code of its own to do that."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace

from heeler.telemetry.tracing import Tracing


@contextmanager
def tracing_from_environment(*, content: bool = False) -> Iterator[Tracing]:
    """Uses the global provider if the app has set one. Otherwise spans go out by OTLP over HTTP,
    as the `OTEL_*` variables say, and leaving the block waits for the last of them."""
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield Tracing(content=content)
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        raise ImportError(
            "Tracing needs opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http. "
            "Install Heeler with its `otel` extra."
        ) from error
    _check_protocol()
    resource = Resource.create({"service.name": "heeler"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield Tracing(provider, content)
    finally:
        provider.shutdown()


def _check_protocol() -> None:
    names = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    name = next(filter(os.environ.get, names), None)
    if name is not None and os.environ[name] != "http/protobuf":
        raise ValueError(
            f"{name} is {os.environ[name]!r}, but Heeler exports only 'http/protobuf'. For another "
            "protocol, set the global tracer provider in your own code."
        )
