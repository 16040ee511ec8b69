"""A chat agent against `transformers serve`, with the real SmolLM2-135M-Instruct."""

import os
import socket
import subprocess
import sys

import pytest

import agents
from agents import Request
from relay_env import Question, View

pytestmark = pytest.mark.real

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_served_model_writes_what_the_local_one_does(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    local = agents.load(MODEL, dtype="float32", device="cpu")  # this also downloads it
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"serve {MODEL} --host 127.0.0.1 --port {port} --device cpu --dtype float32"
    with subprocess.Popen(
        [sys.executable, "-m", "transformers.cli.transformers", *line.split()],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"},
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            assert any(f"127.0.0.1:{port}" in said for said in server.stderr), "it did not start"
            url = f"http://127.0.0.1:{port}/v1"
            served = agents.load(f"chat:{MODEL}", base_url=url, max_new_tokens=6)
            memory = local.observe([()], [View.of_text("The ball is in the box.")])[0]
            request = Request(memory, Question("Where is the ball?"))
            assert served.write([request], 4) == local.write([request], 4)
            assert served.endpoint.cache.usage["output_tokens"] == 4
            [decision] = served.decide([Request(memory, Question("Is the ball in the box?"))])
            assert decision.reply and decision.fault != "failed"
        finally:
            server.kill()
