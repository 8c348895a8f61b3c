import pytest
from mock_chat import ChatServer
from mock_servers import MockServer

from lmtui.remote import client


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)


@pytest.fixture
def serve(exact):
    """Starts a mock of vLLM or SGLang, over gpt2."""
    servers = []

    def start(engine, **habits):
        servers.append(MockServer(engine, exact, **habits))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def chat_server():
    """Starts a mock of the OpenAI API, OpenRouter or Ollama."""
    servers = []

    def start(kind="openai", **habits):
        servers.append(ChatServer(kind, **habits))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(params=["vllm", "sglang"])
def mock(request, serve):
    return serve(request.param)
