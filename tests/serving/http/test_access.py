import asyncio
import importlib
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.datastructures import Headers
from typer.testing import CliRunner

import notesift
from notesift.cli import app
from notesift.errors import NotesiftError
from notesift.serving.http import limits
from notesift.serving.http.access import AccessPolicy
from notesift.serving.http.guard import GuardMiddleware
from notesift.serving.http.limits import RequestError

TOKEN = "sixteen-letters-long"


@pytest.mark.parametrize(
    "options",
    [
        ["--host", "0.0.0.0"],
        ["--host", "::"],
        ["--host", ""],
        ["--host", "192.0.2.1"],
        ["--host", "localhost.example"],
        ["--host", "0.0.0.0", "--token", "short"],
        ["--allow-host", "notes.example"],
    ],
)
def test_an_external_address_is_rejected_before_any_socket_is_created(options, monkeypatch):
    importlib.import_module("notesift.api.service")  # its imports subclass socket

    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("It went to the network."))
    error = CliRunner().invoke(app, ["serve", *options], env={"NOTESIFT_TOKEN": None}).exception
    assert isinstance(error, NotesiftError)
    assert "not a loopback address" in str(error)


def test_a_network_service_accepts_any_host_but_no_other_origin():
    access = AccessPolicy("0.0.0.0", TOKEN)
    access.check_site(Headers({"host": "notes.example:8000", "origin": "http://notes.example:8000"}), is_public=False)
    with pytest.raises(RequestError, match="Origin"):
        access.check_site(Headers({"host": "notes.example:8000", "origin": "http://other.example"}), is_public=False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "localhost:80@other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_host_and_origin(service, headers, status):
    """Only the headers differ: every request goes to the test's own server."""
    responses = [
        service.client.get("/v1/models", headers=headers),
        service.client.post("/v1/label", json={"text": ""}, headers=headers),
    ]
    assert [response.status_code for response in responses] == [status, status]
    assert not any("access-control-allow-origin" in response.headers for response in responses)


def test_the_page_can_be_linked_to_but_not_framed_or_cached(service):
    response = service.client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-store")
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_a_token_guards_the_api_and_the_page_asks_for_it(serve, page):
    server = serve("--model", "goc", "--allow-host", "notes.example", environment={"NOTESIFT_TOKEN": TOKEN})
    for authorization in ("", TOKEN, "Bearer wrong", f"Bearer {TOKEN}x", "Bearer é".encode()):
        assert server.client.get("/v1/models", headers={"Authorization": authorization}).status_code == 401
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "notes.example", "Origin": "https://notes.example"}
    assert server.client.post("/v1/label", json={"text": ""}, headers=headers).status_code == 200
    assert server.client.get("/health").status_code == 200
    assert server.client.get("/openapi.json").json()["security"] == [{"token": []}]

    page.goto(server.url)
    for token, prompt in (("wrong", "when the service was started"), (TOKEN, "was refused")):
        page.get_by_text(prompt).wait_for()
        page.fill("#reply", token)
        page.keyboard.press("Enter")
    page.fill("#try-text", "She is DNR/DNI.")
    page.locator("#try-results .chip", has_text="LIM").wait_for()


def post_through_guard(handle_request, content):
    async def send_request():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(GuardMiddleware(handle_request, AccessPolicy()))
        ) as client:
            return await client.post("http://localhost/v1/label", content=content)

    with ThreadPoolExecutor(1) as thread:  # Playwright may be running a loop in this one
        return thread.submit(asyncio.run, send_request()).result()


def test_an_exception_is_logged_without_its_message(capsys):
    async def handle_request(scope, receive, send):
        raise KeyError((await receive())["body"])

    response, log = post_through_guard(handle_request, b"Zebulon"), capsys.readouterr().err
    assert response.status_code == 500
    assert "KeyError" in log
    assert "Zebulon" not in log + response.text


def test_pending_bytes_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING_BYTES", 10)
    assert post_through_guard(None, b"x" * 11).status_code == 503


def test_a_stalled_upload_times_out(monkeypatch):
    async def stall_upload():
        yield b"{"
        await asyncio.sleep(60)

    monkeypatch.setattr(limits, "UPLOAD_TIMEOUT_SECONDS", 0.01)
    assert post_through_guard(None, stall_upload()).status_code == 408


def test_a_review_requires_a_generated_token_by_default(serve, tmp_path):
    (notes := tmp_path / "notes.csv").write_text("note_id,text\n1,She is DNR/DNI.\n")
    notesift.label_file(notes, labels := tmp_path / "labels.csv", "goc")
    options = ["--model", "goc", "--review", labels, "--notes", notes]
    server = serve(*options)
    assert re.fullmatch(rf"{server.url}/\?token=[0-9a-f]{{48}}", server.page_url)
    assert server.client.get("/v1/review").status_code == 200
    del server.client.headers["Authorization"]
    for path in ("/v1/review", "/v1/review/export"):
        assert server.client.get(path).status_code == 401
    server.process.terminate()
    assert (server.process.wait(60), server.read_log()) == (-signal.SIGTERM, "")

    server = serve(*options, environment={"NOTESIFT_TOKEN": TOKEN})
    assert server.page_url == server.url
    assert server.client.get("/v1/review", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
