import pytest
from mock_llm import MockLLMServer

from notesift.llm import client

TASK = """
[labels.FALL]
definition = "The patient fell."
examples = ["He slipped in the shower."]

[[rules]]
id = "fell"
label = "FALL"
phrases = ["fell"]
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0.001)
    for name in ("URL", "MODEL", "API_KEY"):
        monkeypatch.delenv(f"NOTESIFT_LLM_{name}", raising=False)
    (tmp_path / "falls.toml").write_text(TASK)


@pytest.fixture
def server(working_directory, monkeypatch):
    with MockLLMServer() as mock_server:
        monkeypatch.setenv("NOTESIFT_LLM_URL", mock_server.url)
        monkeypatch.setenv("NOTESIFT_LLM_MODEL", "mock")
        yield mock_server
