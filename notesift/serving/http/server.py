"""The listening socket, and uvicorn."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from notesift.errors import NotesiftError

_SHUTDOWN_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so that they close it first


@contextmanager
def bind_port(host: str, port: int) -> Iterator[socket.socket]:
    """Bind before the models load, so that a port conflict fails fast. `run_server` starts listening."""
    try:
        family, socket_type, protocol, _, address = socket.getaddrinfo(
            "127.0.0.1" if host.lower() == "localhost" else host, port, type=socket.SOCK_STREAM
        )[0]
    except OSError, UnicodeError:
        raise NotesiftError(f"{host!r} is not an address of this machine. Check --host.") from None
    # Without an explicit protocol, asyncio leaves Nagle's algorithm on and each reply waits 40 ms.
    with socket.socket(family, socket_type, protocol) as listener:
        if os.name == "posix":  # on Windows, this would let another program take the port over
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError as error:
            raise _build_bind_error(host, port, error) from None
        yield listener


def run_server(app: FastAPI, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` is called with the service's URL."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    host, port = listener.getsockname()[:2]
    try:
        listener.listen(config.backlog)
    except OSError as error:  # two services that start together can both bind
        raise _build_bind_error(host, port, error) from None
    on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    uvicorn.Server(config).run([listener])


def _build_bind_error(host: str, port: int, error: OSError) -> NotesiftError:
    return NotesiftError(f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port or --host.")
