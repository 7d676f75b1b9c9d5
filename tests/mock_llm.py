"""An OpenAI-compatible server on loopback. It answers by keyword, unless a test replaces `respond`."""

import json
import math
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYWORDS = {"FALL": r"\b(fell|slipped)\b", "FAMILY_CONTACT": r"\b(spoke|updated|called|meeting held|met with)\b"}


def build_completion(answers, probability=0.9, finish_reason="stop"):
    """`answers` maps each label to (applies, quote), or is the raw content. `probability` is that of each answer."""
    content = answers
    if isinstance(answers, dict):
        content = json.dumps(
            {label: {"applies": applies, "quote": quote} for label, (applies, quote) in answers.items()}
        )
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": content}}
    if probability:
        opposites = {" true": " false", " false": " true"}
        choice["logprobs"] = {
            "content": [
                {
                    "token": token,
                    "logprob": math.log(probability),
                    "top_logprobs": [{"token": opposites.get(token, "?"), "logprob": math.log(1 - probability)}],
                }
                for token in re.findall(r" ?\w+|\W", content)
            ]
        }
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def get_note_text(request):
    return request["messages"][-1]["content"].removeprefix("<note>\n").removesuffix("\n</note>")


def answer_by_keyword(request, probability=0.9):
    answers = {}
    for label in request["response_format"]["json_schema"]["schema"]["properties"]:
        sentences = re.findall(r"[^.]+\.?", get_note_text(request))
        quote = next((s.strip() for s in sentences if re.search(KEYWORDS.get(label, label), s, re.IGNORECASE)), "")
        answers[label] = (bool(quote), quote)
    return build_completion(answers, probability)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.request_headers.append({name.lower(): value for name, value in self.headers.items()})
        response = self.server.respond(request)
        status, body, headers = response if isinstance(response, tuple) else (200, response, {})
        content = json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"content-type": "application/json", "content-length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class MockLLMServer(ThreadingHTTPServer):
    """`respond(request)` returns a JSON body, or (status, body, headers)."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.request_headers, self.respond = [], [], answer_by_keyword

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def list_note_texts(self):
        return list(map(get_note_text, self.requests))
