"""Restrict the destination of notes to the one server that the user named."""

import ipaddress
import os
import socket

import httpx2

from notesift.errors import NotesiftError
from notesift.llm.options import API_KEY_VARIABLE, URL_VARIABLE, LLMOptions

_FORWARDED_HEADERS = ("accept", "accept-encoding", "content-length", "content-type", "user-agent")
_EXAMPLE_URL = "http://127.0.0.1:8080/v1"


def validate_url(options: LLMOptions) -> httpx2.URL:
    """Return `options.url` as the HTTP client parses it. No message repeats the URL, which may contain a key."""
    if not options.url:
        raise NotesiftError(f"An LLM requires --llm-url or {URL_VARIABLE}, such as {_EXAMPLE_URL}.")
    try:
        url = httpx2.URL(options.url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise NotesiftError(f"--llm-url must be an http or https URL, such as {_EXAMPLE_URL}.")
    if url.userinfo or url.query or url.fragment:
        raise NotesiftError(f"--llm-url must have no credentials, query or fragment. Put a key in {API_KEY_VARIABLE}.")
    if url.host != (options.allow_host or "").lower().strip("[]") and not _is_loopback(url.host):
        raise NotesiftError(
            f"--llm-url has the host {url.host}, which is not a loopback address, so notes would leave this machine. "
            f"If that server is approved for patient data, add --llm-allow-host {url.host}."
        )
    return url


def _is_loopback(host: str) -> bool:
    """No name but localhost is resolved, since a third party could control its DNS record."""
    try:
        addresses = [info[4][0] for info in socket.getaddrinfo(host, None)] if host == "localhost" else [host]
        return all(ipaddress.ip_address(address).is_loopback for address in addresses)
    except ValueError, OSError:
        return False


def read_api_key() -> str:
    api_key = os.getenv(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):  # the HTTP library's error would quote the header
        raise NotesiftError(f"{API_KEY_VARIABLE} must contain only printable ASCII characters.")
    return api_key


def create_http_client(url: httpx2.URL) -> httpx2.AsyncClient:
    """Return a client that ignores proxy variables, follows no redirect and sends no ambient credential."""
    api_key = read_api_key()

    async def replace_headers(request: httpx2.Request) -> None:
        # The openai library adds headers from OPENAI_* variables, which are meant for another server.
        headers = {name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers}
        authorization = {"authorization": f"Bearer {api_key}"} if api_key else {}
        request.headers = httpx2.Headers({"host": url.netloc.decode(), **headers, **authorization})

    return httpx2.AsyncClient(
        # The transport still reads SSL_CERT_FILE, for a hospital's own certificate authority.
        transport=httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None)),
        trust_env=False,
        follow_redirects=False,
        event_hooks={"request": [replace_headers]},
    )
