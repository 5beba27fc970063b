"""HTTP requests, over `wasi:http`. Needs the `http` capability, which names the hosts.

The host follows redirects, and adds the user's secrets to requests for the host they belong to.
"""

import contextlib
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import mitten


@dataclass
class Response:
    """An answer, whatever its status. Header names are in lower case."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def text(self) -> str:
        """The body as text. Raises `ToolError` if the status is not a success."""
        text = self.body.decode(errors="replace")
        if self.status // 100 != 2:
            raise mitten.ToolError(f"HTTP {self.status}: {text[:500]}")
        return text


def get(url: str) -> Response:
    """Fetch a URL."""
    return send("GET", url)


def send(method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b"") -> Response:
    """Send any request. Raises `ToolError` if no answer comes."""
    types, parts = mitten.wasi_http_types, urlsplit(url)
    fields = types.Fields.from_list([(name, value.encode()) for name, value in (headers or {}).items()])
    request = types.OutgoingRequest(fields)
    request.set_method(types.Method_Other(method))
    request.set_scheme(types.Scheme_Other(parts.scheme))
    request.set_authority(parts.netloc)
    request.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    outgoing = request.body()
    with mitten.outgoing_handler.handle(request, None) as answer:
        # A refusal closes the stream, and the answer says why.
        with contextlib.suppress(types.Err):
            with outgoing.write() as stream:
                for start in range(0, len(body), 4096):
                    stream.blocking_write_and_flush(body[start : start + 4096])
            types.OutgoingBody.finish(outgoing, None)
        with answer.subscribe() as ready:
            ready.block()
        result = answer.get().value
    if isinstance(result, types.Err):
        raise mitten.ToolError(f"The request failed: {result.value}")
    with result.value as response:
        with response.headers() as fields:
            received = [(name, value.decode(errors="replace")) for name, value in fields.entries()]
        with response.consume() as incoming, incoming.stream() as stream:
            return Response(response.status(), received, _read_all(stream))


def _read_all(stream: Any) -> bytes:
    data = bytearray()
    try:
        while True:
            data += stream.blocking_read(64 << 10)
    except mitten.streams.Err as end:
        if isinstance(end.value, mitten.streams.StreamError_Closed):
            return bytes(data)
        raise mitten.ToolError(end.value.value.to_debug_string()) from None
