"""Servers that refuse, break off, fall silent or are not there."""

import json
import socket
import threading
import time
from email.utils import formatdate

import pytest

from kodik_cli.cancel import Cancelled
from kodik_cli.errors import ContextOverflowError, ProviderError, UsageError
from kodik_cli.events import Notice, Text
from kodik_cli.providers.refusals import Refusal, backoff
from tests.support.helpers import wait_until
from tests.support.local_servers import dead_address
from tests.support.model_server import (
    ModelServer,
    break_off,
    failure,
    keep_alive,
    linger,
    stall,
    verbatim,
)
from tests.support.models import RECORDINGS, chunk, stream_of
from tests.support.network import self_signed


def fails(caller, *messages, kind=ProviderError, **options):
    with pytest.raises(kind) as caught:
        caller.send(*messages, **options)
    assert isinstance(caught.value, ContextOverflowError) == (kind is ContextOverflowError)
    assert str(caught.value).count("\n") <= 1
    return str(caught.value)


@pytest.mark.parametrize(
    "trouble",
    [
        *(failure(status, "busy") for status in (408, 409, 429, 500, 503, 529)),
        failure(400, "odd", {"x-should-retry": "true"}),
        failure(400, "Failed to call a function.", code="tool_use_failed"),
        failure(429, "maximum context length is 9 a minute"),
        verbatim("<html><title>502 Bad Gateway</title></html>", 502),
        verbatim(""),
        verbatim("data: {broken\n\n"),
        verbatim(stream_of({"choices": 7})),
        verbatim(stream_of({"error": {"code": 502, "message": "upstream"}})),
        verbatim(stream_of(chunk("error"))),
        verbatim(stream_of({"x_groq": {"error": "over capacity"}})),
        verbatim(stream_of({"type": "error", "error": {"type": "overloaded_error"}})),
        verbatim(stream_of({"type": "error", "code": "rate_limit_exceeded", "message": "slow"})),
    ],
)
def test_passing_trouble_is_retried(server, caller, trouble):
    server.script(trouble, "Fine.")
    assert caller.send().message.text == "Fine."
    assert [event.level for event in caller.events if isinstance(event, Notice)] == ["retry"]


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (failure(400, "bad field"), "400: bad field"),
        (failure(500, "no", {"x-should-retry": "false"}), "500: no"),
        (failure(400, "Function tools are not supported. Use /v1/responses"), "api to responses"),
        (failure(402, "pay"), "credit"),
        (failure(429, "quota", type="insufficient_quota"), "credit"),
        (failure(429, "quota", code="project_spend_limit_exceeded"), "credit"),
        (failure(429, "cap", details={"error_code": "enforced_spend_limit_reached"}), "credit"),
        (failure(429, "later", {"retry-after": "3600"}), "60 minutes"),
        (failure(400, "Provider error", metadata={"raw": "the real cause"}), "the real cause"),
        (verbatim('[{"error": {"message": "in an array"}}]', 400), "400: in an array"),
        (verbatim('{"object": "error", "message": "flat"}', 422), "422: flat"),
        (verbatim('{"error": "a string"}', 400), "400: a string"),
        (verbatim('{"error": {"code": 400, "message": "in a 200"}}'), "400: in a 200"),
        (verbatim("404 page not found", 404), "ends in /v1"),
        (verbatim("", 308, {"location": "/elsewhere"}), "base_url"),
        (verbatim("<html><title>Sign in</title></html>"), "other than a model's reply: Sign in"),
    ],
)
def test_lasting_trouble_is_explained_and_not_retried(server, caller, trouble, words):
    server.script(trouble)
    assert words in fails(caller)
    assert len(server.requests) == 1


def test_retries_run_out(server, caller):
    server.respond = failure(500, "down")
    assert "500: down" in fails(caller)
    assert len(server.requests) == 6


def test_the_wait_is_the_servers_or_else_grows(server, caller, monkeypatch):
    waits = []
    monkeypatch.setattr(caller.cancel, "sleep", waits.append)
    both = {"retry-after-ms": "250", "retry-after": "9"}
    date = {"retry-after": formatdate(time.time() + 100, usegmt=True)}
    server.script(
        *(failure(429, "slow", one) for one in (both, {"retry-after": "1.5"}, date)), "Ok"
    )
    caller.send()
    assert waits == [0.25, 1.5, pytest.approx(70, abs=30)]
    for retries_made, longest in enumerate([0.5, 1, 2, 4, 8, 16, 30, 30]):
        assert 0.75 * longest <= backoff(retries_made) <= longest


def test_a_broken_stream_is_retried_and_its_text_declared_void(api, server, caller):
    server.script(break_off("Half"), "Whole.")
    assert caller.send().message.text == "Whole."
    half, retry, whole = caller.events
    assert (half, retry.level, whole) == (Text("Half"), "retry", Text("Whole."))


def test_a_connection_that_the_server_closed_is_replaced(server, caller):
    server.respond = "Hi."
    caller.send()
    server.drop_connections()
    assert caller.send().message.text == "Hi."


@pytest.mark.parametrize("key", ["sk-wrong-0123456789", "sk-no"])
def test_a_wrong_key_is_neither_retried_nor_shown(api, server, caller, monkeypatch, key):
    monkeypatch.setenv("KODIK_API_KEY", key)
    message = fails(caller)
    assert "401" in message and "KODIK_API_KEY" in message and key not in message
    assert len(server.visited) == 1


def test_a_dead_endpoint(server, caller, monkeypatch):
    with dead_address() as address:
        monkeypatch.setenv("KODIK_BASE_URL", address)
        assert f"Cannot reach {address}" in fails(caller)
    assert len(caller.notices) == 1


def test_an_unknown_model_is_answered_with_the_nearest(server, caller):
    server.pages["/v1/models"] = {"data": [{"id": "qwen3-coder:30b"}, {"id": "llama4"}]}
    server.script(failure(404, "model 'qwen-coder' not found"))
    assert "Did you mean qwen3-coder:30b?" in fails(caller, model=caller.connect("qwen-coder"))


def test_an_overflow_teaches_the_real_window(api, server, caller):
    server.window = 100
    model = caller.connect()
    fails(caller, "word " * 200, kind=ContextOverflowError, model=model)
    assert model.window == (200_000 if api == "responses" else 100)
    assert len(server.requests) == 1


def test_an_overflow_inside_a_stream(server, caller, monkeypatch):
    monkeypatch.setenv("KODIK_API", "responses")
    error = {"code": "context_length_exceeded", "message": "Too long."}
    server.script(verbatim(stream_of({"type": "response.failed", "response": {"error": error}})))
    fails(caller, kind=ContextOverflowError)


@pytest.mark.parametrize(
    ("said", "window"),
    [
        (json.loads((RECORDINGS / "llamacpp-chat-overflow.json").read_text()), 4096),
        ("The input token count (9) exceeds the maximum number of tokens allowed (8).", 8),
        ("Please reduce the length of the messages or completion.", None),
        ("Prompt contains 9 tokens, too large for model with 8 maximum context length", 8),
        ("The number of tokens to keep is greater than the context length", None),
        ("the prompt is longer than the context length currently available", None),
    ],
)
def test_each_servers_wording_of_an_overflow(said, window):
    refusal = Refusal(said, 400)
    assert (refusal.is_overflow, refusal.stated_window) == (True, window)


def test_ollamas_silent_truncation_is_noticed(server, caller):
    server.respond = verbatim((RECORDINGS / "ollama-chat-overflow.sse").read_bytes())
    assert caller.send("word " * 200).message.text == "The given"
    message = fails(caller, "word " * 5000, kind=ContextOverflowError)
    assert "256 tokens" in message and "OLLAMA_CONTEXT_LENGTH" in message


@pytest.mark.parametrize(
    ("silence", "words"), [(stall, "nothing came"), (keep_alive, "keep-alives")]
)
def test_a_stalled_stream_is_given_up(server, caller, monkeypatch, silence, words):
    monkeypatch.setenv("KODIK_STALL_TIMEOUT", "0.15")
    server.respond = silence("So")
    message = fails(caller)
    assert words in message and "stall_timeout" in message
    assert len(server.requests) == 2


def test_a_stream_left_open_after_its_last_event_does_not_hold_the_reply(server, caller):
    server.script(linger("First."), "Second.")
    assert [caller.send().message.text for _ in range(2)] == ["First.", "Second."]
    assert not caller.notices


def stop_when(caller, condition):
    def watch():
        wait_until(condition)
        caller.cancel.cancel("stop")

    threading.Thread(target=watch, daemon=True).start()


def test_cancelling_wakes_a_read_on_a_kept_connection(api, server, caller):
    server.script("First.", stall("Sec"))
    caller.send()
    stop_when(caller, lambda: Text("Sec") in caller.events)
    with pytest.raises(Cancelled):
        caller.send()
    assert len(server.connections) == 1 and not caller.notices


def test_cancelling_ends_the_wait_for_a_retry(server, caller):
    server.script(failure(429, "slow", {"retry-after": "100"}))
    stop_when(caller, lambda: caller.notices)
    with pytest.raises(Cancelled):
        caller.send()


def test_a_request_cancelled_while_connecting_is_never_sent(server, caller, monkeypatch):
    resolve, may_resolve = socket.getaddrinfo, threading.Event()

    def slow_resolver(*arguments):
        caller.cancel.cancel("stop")
        may_resolve.wait()
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slow_resolver)
    with pytest.raises(Cancelled):
        caller.send()
    may_resolve.set()
    wait_until(lambda: server.connections and server.connections[0].fileno() == -1)
    assert not server.visited


def test_https_is_verified_and_cancellable(server, caller, monkeypatch, tmp_path):
    context, certificate = self_signed(tmp_path, "IP:127.0.0.1")
    with ModelServer(tls=context) as secure:
        monkeypatch.setenv("KODIK_BASE_URL", secure.url)
        assert "certificate verify failed" in fails(caller)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
        assert "absent.pem" in fails(caller, kind=UsageError)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        secure.script("Trusted.", stall("Sec"))
        assert caller.send().message.text == "Trusted."
        stop_when(caller, lambda: Text("Sec") in caller.events)
        with pytest.raises(Cancelled):
            caller.send()


def test_a_proxy_carries_all_but_loopback_and_the_exempt(server, caller, monkeypatch):
    with ModelServer() as proxy:
        server.respond, proxy.respond = "Direct.", "Proxied."
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.port}")
        assert caller.send().message.text == "Direct."
        monkeypatch.setenv("KODIK_BASE_URL", "http://models.example.test/v1")
        assert caller.send().message.text == "Proxied."
        monkeypatch.setenv("NO_PROXY", ".exempt.test")
        monkeypatch.setenv("KODIK_BASE_URL", "http://models.exempt.test/v1")
        assert "Name or service not known" in fails(caller)
