"""Where the server listens, and who may call it."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Mapping
from functools import lru_cache

from rlcore import ConfigError
from rlcore.tools import explained
from rlcore_deploy.protocol.messages import Refusal

HOST, PORT = "127.0.0.1", 8000
"""The defaults."""
TOKEN = "RLCORE_TOKEN"
BACKLOG = 2048


def _is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is its owner's choice."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(16)
def _names_loopback(header: str) -> bool:
    is_ipv6 = header.startswith("[")
    return _is_loopback(header[1:].partition("]")[0] if is_ipv6 else header.partition(":")[0])


class Access:
    """It reads the token from the environment, and keeps it nowhere else."""

    def __init__(self, host: str, port: int) -> None:
        self.host, self.port = HOST if host.lower() == "localhost" else host, port
        self._is_local = _is_loopback(host)
        self._token = os.fsencode(os.environ.get(TOKEN, "").strip())
        if not (self._is_local or self._token):
            raise ConfigError(
                f"The host {host!r} is not loopback, so other machines could call it. Set the "
                f"environment variable {TOKEN} to a long random text, which clients then send as "
                "`Authorization: Bearer <token>`."
            )

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

    def listen(self) -> socket.socket:
        """Port 0 becomes the one that the system picks."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        advice = "Give another port or host; port 0 takes any that is free."
        with explained(ConfigError, f"Cannot listen at {self.url}", advice):
            made = socket.create_server((self.host, self.port), family=family, backlog=BACKLOG)
        self.port = made.getsockname()[1]
        return made

    def check(self, headers: Mapping[str, str]) -> None:
        # A page can reach loopback under its own name, by having that name resolve there.
        if self._is_local and not _names_loopback(headers.get("Host", HOST)):
            raise Refusal(403, "The Host header must be localhost or a loopback address.")
        if "Origin" in headers:
            raise Refusal(403, "The request has an Origin header, and no web page may call this.")
        if self._token:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            sent = given.strip().encode(errors="surrogateescape")
            if not hmac.compare_digest(sent, self._token) or scheme.lower() != "bearer":
                raise Refusal(401, f"Send the server's {TOKEN} as `Authorization: Bearer <token>`.")
