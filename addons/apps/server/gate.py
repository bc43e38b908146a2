"""Who may use the server: whoever has the token, or with no token, programs on this machine.

A web page is not such a program, though its requests come from this machine. It can post to
localhost, and then names itself in `Origin`. Or it can point its own name at 127.0.0.1, and then
that name is in `Host`.
"""

import ipaddress
import re
import secrets

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from addons.apps.server.protocol import Refusal


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self.app)(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> Refusal | None:
        if self.token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            fits = secrets.compare_digest(given.strip().encode(), self.token.encode())
            if (fits and scheme.lower() == "bearer") or request.scope["path"] == "/health":
                return None
            advice = "Send the server's token, as `Authorization: Bearer TOKEN`"
            return Refusal(401, "invalid_api_key", advice, {"WWW-Authenticate": "Bearer"})
        host = request.headers.get("host", "")
        is_local = request.client and is_loopback(request.client.host)
        if not is_local or not is_loopback(re.sub(r":\d+$", "", host)):
            advice = "With no token, this server answers only its own machine, as localhost"
            return Refusal(403, "host_not_allowed", advice)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            advice = "With no token, this server answers no request that has another site's Origin"
            return Refusal(403, "origin_not_allowed", advice)
        return None
