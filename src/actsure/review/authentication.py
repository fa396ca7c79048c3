"""The checks of host, origin, token and size that precede every request."""

import re
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
_MAX_BODY_BYTES = 1 << 20
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class TokenAuthentication:
    """ASGI middleware that checks the host, the origin and the token that prefixes each path.

    The token is not a cookie, which browsers would also send to other local servers.
    """

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        rejection = self._check_request(scope) if scope["type"] != "lifespan" else None
        await (rejection or self.app)(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        host, content_length = headers.get("host", ""), headers.get("content-length", "0")
        # Accept any port, because an SSH tunnel may use a different one.
        if not re.fullmatch(rf"({re.escape(LOOPBACK)}|localhost)(:\d+)?", host):
            return PlainTextResponse("actsure answers on this machine only.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("actsure answers its own page only.", 403)
        request_token = scope["path"].lstrip("/").partition("/")[0]
        if not secrets.compare_digest(request_token.encode(errors="replace"), self.token.encode()):
            return PlainTextResponse("Open the address that actsure printed.", 403)
        if "transfer-encoding" in headers or int(content_length) > _MAX_BODY_BYTES:
            return PlainTextResponse("A request must state a length of at most 1 MiB.", 413)
        return None
