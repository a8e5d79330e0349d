"""A small ACP client that talks to `kodik acp` over real pipes."""

import json
import subprocess
import threading
from itertools import count

from tests.support.cli import TIMEOUT
from tests.support.helpers import wait_until


class Editor:
    def __init__(self, kodik, *arguments, capabilities=None):
        # Far from any session's folder, on which nothing may depend.
        self.process = kodik.start("acp", *arguments, stdin=subprocess.PIPE, cwd="/")
        # All that went either way, in order, as `(sender, message)`.
        self.conversation = []
        self._numbers = count(1)
        self._seen = set()
        # By method, the functions that answer the agent's requests at once.
        self.handlers = {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {})

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        message = {"jsonrpc": "2.0", **message}
        self.conversation.append(("editor", message))
        self.write(json.dumps(message).encode())

    def begin(self, method, **params):
        self.send(id=(number := next(self._numbers)), method=method, params=params)
        return number

    def response(self, number):
        return self.take(lambda message: "method" not in message and message["id"] == number)

    def call(self, method, **params):
        return self.result(self.begin(method, **params))

    def result(self, number):
        response = self.response(number)
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        return self.response(self.begin(method, **params))["error"]

    def new(self, folder, *servers):
        return self.call("session/new", cwd=str(folder), mcpServers=[*servers])["sessionId"]

    def load(self, session, folder):
        return self.call("session/load", sessionId=session, cwd=str(folder), mcpServers=[])

    def begin_prompt(self, session, *blocks):
        prompt = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        return self.begin("session/prompt", sessionId=session, prompt=prompt)

    def prompt(self, session, *blocks):
        return self.result(self.begin_prompt(session, *blocks))["stopReason"]

    def cancel(self, session):
        self.send(method="session/cancel", params={"sessionId": session})

    def asked(self, method="session/request_permission"):
        return self.take(lambda message: message.get("method") == method)

    def choose(self, request, option):
        self.send(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def take(self, wanted):
        """Wait for the agent's first such message that has not been taken."""

        def found():
            may_come = self._reader.is_alive()
            messages = (m for m in self.received() if id(m) not in self._seen)
            message = next(filter(wanted, messages), None)
            assert message or may_come, self.process.stderr.read()
            return message

        self._seen.add(id(message := wait_until(found)))
        return message

    def received(self):
        return [message for sender, message in list(self.conversation) if sender == "agent"]

    def updates(self, session, *kinds):
        params = (m["params"] for m in self.received() if m.get("method") == "session/update")
        own = (each["update"] for each in params if each["sessionId"] == session)
        return [update for update in own if update["sessionUpdate"] in kinds]

    def text(self, session, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(session, kind))

    def close(self):
        self.process.stdin.close()

    def wait(self):
        code = self.process.wait(TIMEOUT)
        self._reader.join()
        assert self.process.stderr.read().decode() == ""
        return code

    def _read(self):
        for line in self.process.stdout:
            self.conversation.append(("agent", message := json.loads(line)))
            if handler := self.handlers.get(message.get("method")):
                self.send(id=message["id"], result=handler(**message["params"]))
