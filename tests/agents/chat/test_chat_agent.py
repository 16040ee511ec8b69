"""A chat agent against a stand-in that rate-limits, hangs and returns rubbish."""

import base64
import io
import json
import logging
import math
import threading

import numpy as np
import pytest
from PIL import Image

import agents
import relay_env
from agents import Request
from agents.chat.cache import ReplyCache
from agents.chat.endpoint import MOST_FAILURES
from agents.protocol import watched
from relay_env import InputError, Question
from relay_runs.ledger import Ledger
from tests.standin import DROP, HANG, Raw, completion, serving

KEY = "sk-Zq81/secret+Wv7"
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "No."}]}


@pytest.fixture(autouse=True)
def _no_server_of_the_users(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


@pytest.fixture(scope="module")
def _server():
    with serving(None) as server:
        yield server


@pytest.fixture
def server(_server):
    _server.asked.clear()
    return _server


def chat(server, respond, **options):
    server.respond = respond if callable(respond) else lambda _: respond
    return agents.load("chat:m", **{"base_url": server.url, "retries": 1, **options})


def ask(agent, count=1):
    return agent.decide([Request((), Question(f"Is {n} odd?")) for n in range(count)])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Yes", 1),
        ("**No.**", 0),
        ("Answer: Yes", 1),
        ("<think>No, wait.</think>\nYes", 1),
        ('{"answer": "No"}', 0),
        (completion("Yes, there is no doubt that", "length"), 1),
        (completion("No", "length"), "cut_off"),
        (completion(None, "length"), "cut_off"),
        (completion("<think>No.", "length"), "cut_off"),
        (completion(None, refusal="No."), "refused"),
        (completion("No", "content_filter"), "refused"),
        (Raw(400, '{"error": {"code": "content_filter"}}'), "refused"),
        (completion("No, I can't help with that.", top={"No": -0.1, "Yes": -3}), "refused"),
        ("No one knows.", "unparsed"),
        ("Yes, or No.", "unparsed"),
        ("", "unparsed"),
        (Raw(200, "<html>No</html>"), "failed"),
        (Raw(200, '{"choices": []}'), "failed"),
        (Raw(200, '{"choices": [{"message": {"content": 7}}]}'), "failed"),
        (Raw(429, "No"), "failed"),
        (Raw(500, "No"), "failed"),
        (Raw(400, "the prompt is too long"), "failed"),
        (DROP, "failed"),
        (completion([THINKING, {"type": "text", "text": "Yes"}]), 1),
        (completion([THINKING], "length"), "cut_off"),
        (completion([{"type": "refusal", "refusal": "No."}]), "refused"),
        (completion("", reasoning_content="Yes"), "unparsed"),
        (completion("No", "model_length"), "cut_off"),
        (completion("No", "error"), "failed"),
        (Raw(200, '{"error": {"code": 502, "message": "No"}}'), "failed"),
        (Raw(403, '{"error": {"metadata": {"flagged_input": "Is"}}}'), "refused"),
    ],
)
def test_each_reply_is_an_answer_or_has_its_own_fault(server, reply, expected):
    [decision] = ask(chat(server, reply))
    assert (decision.fault or decision.choice) == expected
    assert decision.parsed == isinstance(expected, int) and decision.margin is None


def test_a_request_that_hangs_fails(server):
    [decision] = ask(chat(server, HANG, timeout=0.05))
    assert (decision.fault, decision.reply) == ("failed", "no reply within 0.05 s")


def test_passing_trouble_is_retried_and_a_failure_is_not_remembered(server):
    replies = iter([Raw(429, ""), Raw(200, "rubbish"), DROP, Raw(503, ""), Raw(500, ""), "Yes"])
    agent = chat(server, lambda _: next(replies), retries=2)
    assert [ask(agent)[0].fault for _ in range(3)] == ["failed", None, None]
    assert len(server.asked) == 6


def test_margins_sum_the_spellings_and_need_both_options(server):
    shares = {"Yes": 0.5, " yes": 0.1, "No": 0.2, "Not": 0.15}
    [decision] = ask(
        chat(server, completion("Yes", top={t: math.log(p) for t, p in shares.items()}))
    )
    assert (decision.margin, decision.answer_mass) == pytest.approx((math.log(3), 0.8))
    for top in ({"Yes": -0.1, "Sure": -3}, {"Yes": -0.1, "No": -9999}):
        [decision] = ask(chat(server, completion("Yes", top=top)))
        assert (decision.choice, decision.margin) == (1, None)


THOUGHT = [{"No": -0.1, "Yes": -2}, {"?": 0}]
ANSWER = [{"No": -0.01, "Yes": -6.01}, {".": 0}]


@pytest.mark.parametrize(
    ("reply", "margin"),
    [
        (completion("No.", tokens=[*THOUGHT, {"</think>": 0}, *ANSWER], reasoning="No?"), -6),
        (completion("No.", tokens=[*THOUGHT, {"": 0}, *ANSWER, {"<|return|>": 0}]), -6),
        (completion("No?</think>No.", tokens=[*THOUGHT, {"</think>": 0}, *ANSWER]), -6),
        (completion("No.", tokens=ANSWER, reasoning_content="No?"), -6),
        (completion("No.", tokens=THOUGHT, reasoning_content="No?"), None),
        (completion("No.", top={"Okay": -0.1, "No": -7, "Yes": -9}), None),
        (completion("No.", top={"No": -2, "Yes": -0.2}), None),  # the server sampled
        (completion("No.", top={"No": -0.9, "Yes": -1.2, "yes": -1.2}), None),
        (completion("No.", top={"No": -0.7, "Yes": -0.7}), 0),
    ],
)
def test_the_stated_answer_is_taken_with_the_margin_of_its_own_token(server, reply, margin):
    for options in (("No", "Yes"), ("Yes", "No")):
        [decision] = chat(server, reply).decide([Request((), Question("Odd?", options=options))])
        assert options[decision.choice] == "No" and not decision.fault
    assert decision.margin == (None if margin is None else pytest.approx(-margin, abs=1e-6))


def thinker(asked):
    """It thinks for 1,000 tokens, on a server whose context has 3,000."""
    if (limit := asked.body["max_tokens"]) > 3000:
        return Raw(400, "This model's maximum context length is 3000 tokens.")
    text, finish = ("Yes", "stop") if limit > 1000 else (None, "length")
    return completion(text, finish, reasoning_content="Let me see.")


def test_at_the_defaults_a_model_has_room_to_think_and_a_resume_pays_nothing(server):
    agent = chat(server, thinker)
    [decision] = ask(agent)
    assert (decision.choice, decision.reply, decision.reasoning) == (1, "Yes", "Let me see.")
    assert [asked.body["max_tokens"] for asked in server.asked] == [24, 8216, 4108, 2054]
    assert [decision.fault for decision in ask(agent, 2)] == [None, None]
    assert agent.endpoint.cache.usage["requests"] == 3  # only the first began with 24 tokens
    resumed = chat(server, DROP)
    resumed.endpoint.cache = agent.endpoint.cache
    assert [decision.fault for decision in ask(resumed, 2)] == [None, None]
    assert chat(server, thinker).write([Request((), Question("List."))], 8)[0].answer == "Yes"
    assert ask(chat(server, thinker, thinking_tokens=0))[0].fault == "cut_off"


def test_free_text_that_merely_runs_long_is_not_written_again(server):
    chat(server, completion("First", "length")).write([Request((), Question("List."))], 8)
    assert len(server.asked) == 1


def test_a_prompt_that_the_server_cut_fails_is_charged_and_is_sent_again(server, capsys):
    counts = iter([3400, 4010])  # the text has 3,000 words and 1,000 full stops
    agent = chat(server, lambda _: completion("Yes", usage={"prompt_tokens": next(counts)}))
    request = Request((), Question("We walked on. " * 1000))
    assert [agent.decide([request])[0].fault for _ in range(3)] == ["failed", None, None]
    assert agent.endpoint.cache.usage["input_tokens"] == 7410
    assert "cut some prompts" in capsys.readouterr().err


def test_thought_tokens_that_only_the_total_holds_are_counted(server):
    usage = {"prompt_tokens": 21, "completion_tokens": 1, "total_tokens": 82}
    ask(agent := chat(server, completion("Yes", usage=usage)))
    assert agent.endpoint.cache.usage["output_tokens"] == 61


def test_an_error_inside_a_success_is_retried_and_never_kept(server):
    broken = {"choices": [{"message": {"content": "No"}, "error": {"code": 502}}]}
    replies = iter([Raw(200, json.dumps(broken)), "Yes"])
    assert ask(chat(server, lambda _: next(replies)))[0].choice == 1


@pytest.mark.parametrize(
    ("complaint", "rivals"),
    [
        ("Invalid value for 'top_logprobs': must be less than or equal to 5.", 5),
        ("Logprobs is not enabled for this model", None),
    ],
)
def test_a_server_is_asked_for_as_many_rivals_as_it_gives(server, complaint, rivals):
    def respond(asked):
        return Raw(400, complaint) if asked.body.get("top_logprobs", 0) > (rivals or 0) else "Yes"

    assert ask(chat(server, respond))[0].choice == 1
    assert server.asked[-1].body.get("top_logprobs") == rivals


def test_an_error_that_only_quotes_a_field_changes_no_later_request(server):
    agent = chat(server, lambda a: Raw(422, json.dumps(a.body)) if "Is 0" in a.text else "Yes")
    assert ask(agent)[0].fault == "failed"
    agent.decide([Request((), Question("Go?"))])
    assert (server.asked[-1].body["temperature"], server.asked[-1].body["top_logprobs"]) == (0, 20)


def test_fields_that_the_server_rejects_are_replaced(server, capsys):
    def strict(asked):
        if "max_tokens" in asked.body:
            return Raw(400, "use max_completion_tokens")
        odd = sorted(asked.body.keys() & {"logprobs", "top_logprobs", "temperature"})
        return Raw(400, f"unsupported: {odd[0]}") if odd else "Yes"

    assert [decision.choice for decision in ask(chat(server, strict), 3)] == [1, 1, 1]
    assert server.asked[-1].body.keys() == {"model", "messages", "max_completion_tokens"}
    assert "rejects `logprobs`" in capsys.readouterr().err


def test_requests_run_together_up_to_the_limit_and_keep_their_order(server):
    together, flying, most = threading.Barrier(3, timeout=30), [], []

    def respond(asked):
        flying.append(None)
        together.wait()
        most.append(len(flying))
        together.wait()
        flying.pop()
        return "Yes" if int(asked.text.split()[1]) % 2 else "No"

    agent = chat(server, respond, concurrency=3)
    assert [decision.choice for decision in ask(agent, 6)] == [0, 1] * 3
    assert max(most) == 3


@pytest.mark.parametrize("obs", [None, "pixels", "both"])
def test_the_server_gets_the_views_words_and_pixels(server, obs):
    view = relay_env.episodes(1)[0].start().view("holder_0")
    agent = chat(server, "No", obs=obs, frame_size=66)
    agent.decide([Request(watched(agent, "holder_0", [view]), Question("Go?", briefing="Hold."))])
    [asked] = server.asked
    assert asked.text.startswith("Hold.") and asked.text.endswith("Go? Answer Yes or No.")
    assert (view.text.strip() in asked.text) == (obs != "pixels")
    urls = [part["image_url"]["url"] for part in asked.parts if "image_url" in part]
    sent = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls]
    assert np.array_equal(sent, [view.pixels(66)] * bool(obs))


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Raw(401, "who?"), "OPENAI_API_KEY"),
        (Raw(404, "what?"), "model's name"),
        (Raw(307, "", {"location": "/elsewhere"}), "redirects"),
        (Raw(500, "ouch"), "in a row"),
        (Raw(400, "no such deployment"), "in a row"),
        (Raw(429, '{"error": {"code": "insufficient_quota"}}'), "the account"),
        (Raw(400, "Your credit balance is too low"), "the account"),
        (Raw(200, '{"error": {"code": 402}}'), "the account"),
        (Raw(400, "API key not valid."), "OPENAI_API_KEY"),
    ],
)
def test_trouble_that_will_not_pass_stops_the_run(server, reply, remedy):
    with pytest.raises(InputError, match=remedy):
        ask(chat(server, reply, retries=0), MOST_FAILURES)
    assert {asked.path for asked in server.asked} == {"/v1/chat/completions"}


def test_bad_requests_do_not_stop_a_run_whose_server_takes_others(server):
    agent = chat(server, lambda asked: "Yes" if "Is 0" in asked.text else Raw(400, "too long"))
    ask(agent)
    assert sum(d.fault == "failed" for d in ask(agent, MOST_FAILURES + 2)) == MOST_FAILURES + 1


def test_a_server_that_has_gone_stops_the_run():
    with serving(None) as gone:
        agent = chat(gone, "Yes")
    with pytest.raises(InputError, match="that the server is running"):
        ask(agent)


@pytest.mark.parametrize("address", [None, "", "localhost:8000", f"http://me:{KEY}@:x"])
def test_with_no_usable_address_nothing_is_sent(address, monkeypatch):
    monkeypatch.setattr("openai.OpenAI", None)
    with pytest.raises(InputError, match="address") as refusal:
        agents.load("chat:m", base_url=address)
    assert "secret" not in str(refusal.value)


def test_the_environment_gives_address_and_key_and_no_key_comes_back(server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}?key=Q-secret")
    server.respond = lambda asked: Raw(400, f"{asked.headers['authorization']} at {asked.path}")
    with caplog.at_level(logging.DEBUG):
        [decision] = ask(agent := agents.load("chat:m"))
    [asked] = server.asked
    assert asked.headers["authorization"] == f"Bearer {KEY}"
    assert asked.path == "/v1/chat/completions?key=Q-secret"
    assert decision.reply == "HTTP 400: Bearer *** at /v1/chat/completions?key=***"
    assert "HTTP Request" in caplog.text
    assert "secret" not in caplog.text + repr([agent.identity, agent.options])


def test_a_budget_holds_even_if_the_server_counts_nothing(server):
    agent = chat(server, completion("Yes", usage=False), token_budget=20, concurrency=1)
    with pytest.raises(InputError, match="theirs are estimates"):
        ask(agent, 50)
    assert len(server.asked) == 3


def test_workers_share_their_replies_and_their_budget(server, tmp_path):
    first, second = (chat(server, "Yes", token_budget=200, concurrency=1) for _ in range(2))
    for agent in (first, second):
        agent.endpoint.cache = ReplyCache(Ledger(tmp_path / "replies.jsonl", tmp_path / "lock"))
    ask(first)
    with (tmp_path / "replies.jsonl").open("a") as file:
        file.write('{"request": "one that a kill cut sh')
    ask(second, 2)
    with pytest.raises(InputError, match="Tokens used: 220"):
        ask(first, 3)
    assert len(server.asked) == 2


def test_sampling_goes_to_the_server_with_a_seed_for_each_request(server):
    agent = chat(server, "Yes", reply_temperature=0.7, reply_top_p=0.9)
    requests = [Request((), Question("Well?"), seed=seed) for seed in (1, 2, 1)]
    agent.write(requests, 5)
    bodies = [asked.body for asked in server.asked]
    assert {(body["temperature"], body["top_p"]) for body in bodies} == {(0.7, 0.9)}
    assert len({body["seed"] for body in bodies}) == len(bodies) == 2
    agent.decide(requests[:1])
    assert server.asked[-1].body["temperature"] == 0 and "seed" not in server.asked[-1].body
