"""A stand-in for an OpenAI-compatible server, on 127.0.0.1. A function says what it does."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG, DROP = object(), object()
INPUT, OUTPUT = 100, 10


@dataclass
class Raw:
    status: int
    body: str
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


@dataclass
class Asked:
    body: dict
    path: str
    headers: dict

    @property
    def parts(self):
        content = self.body["messages"][0]["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self):
        return "\n".join(part.get("text", "") for part in self.parts)


def completion(text, finish="stop", top=None, usage=True, tokens=None, **message):
    """`top` gives the log-probabilities of the first token's rivals, and `tokens` those of each.

    The first of a token's rivals is the token itself. `usage` may be the counts to report.
    """
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    if top or tokens:
        choice["logprobs"] = {"content": list(map(_place, tokens or [top]))}
    counts = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT} if usage is True else usage
    return Raw(200, json.dumps({"choices": [choice], **({"usage": counts} if counts else {})}))


def _place(logprobs):
    rivals = [{"token": token, "logprob": value} for token, value in logprobs.items()]
    return {**rivals[0], "top_logprobs": rivals}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.asked.append(asked := Asked(body, self.path, headers))
        reply = self.server.respond(asked)
        if reply is HANG:
            self.server.closing.wait()
        if reply is HANG or reply is DROP:
            return
        reply = completion(reply) if isinstance(reply, str) else reply
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for header in ({"content-type": "application/json"} | reply.headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body.encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(respond):
    """`respond` takes an `Asked`, and gives a text, a `Raw`, HANG or DROP.

    The server has `url`, and in `asked` every request so far.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.asked, server.closing = respond, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
