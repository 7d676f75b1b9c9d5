"""Access control: the listening address, the token, and the Host and Origin of a request."""

import ipaddress
import re
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers

from notesift.errors import NotesiftError
from notesift.serving.http.limits import RequestError

MIN_NETWORK_TOKEN_LENGTH = 16
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\[\]:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Check `host` without DNS resolution, which a third party could control."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True, slots=True)
class AccessPolicy:
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    """Additional host names by which a proxy reaches a service on loopback."""

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise NotesiftError("The token must be ASCII letters, digits or punctuation, with no spaces.")
        external_hosts = [name for name in (self.host, *self.allowed_hosts) if not is_loopback(name)]
        if external_hosts and len(self.token or "") < MIN_NETWORK_TOKEN_LENGTH:
            raise NotesiftError(
                f"{external_hosts[0]!r} is not a loopback address, so others could reach the notes. "
                f"Set NOTESIFT_TOKEN to a secret token of at least {MIN_NETWORK_TOKEN_LENGTH} characters."
            )

    def check_site(self, headers: Headers, *, is_public: bool) -> None:
        """Reject cross-origin requests and DNS rebinding."""
        host = headers.get("host", "").lower()
        name = next(filter(None, match.groups())) if (match := _AUTHORITY.fullmatch(host)) else ""
        # On a network the valid host names are unknown, so the token alone prevents DNS rebinding.
        if is_loopback(self.host) and not is_loopback(name) and name not in map(str.lower, self.allowed_hosts):
            raise RequestError(403, "Host: this service answers only to localhost. --allow-host adds a name.")
        origin = headers.get("origin")
        is_cross_origin = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        # Browsers send no Origin with an image or a link, but they do send Sec-Fetch-Site.
        if is_cross_origin or (not is_public and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            raise RequestError(403, "Origin: pages from other sites may not use this service.")

    def check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and secrets.compare_digest(token.encode(), self.token.encode())
        ):
            raise RequestError(401, "Authorization: send the service's token, as 'Bearer TOKEN'.")
