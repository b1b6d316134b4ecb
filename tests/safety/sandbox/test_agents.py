import asyncio
import http.server
import json
import shlex
import sys
import threading
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.llm import Completion, ScriptedModel
from postprint.safety.sandbox import local_model
from postprint.safety.sandbox.agents.interface import ShellResult
from postprint.safety.sandbox.agents.mcp_server import serving
from postprint.safety.sandbox.targets import open_helper, open_target

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")

FUNCTION = """
import asyncio, json, sys

async def agent(messages, shell):
    said = messages[-1]["content"]
    print("noise")
    if said == "crash":
        await shell("touch b")
        raise KeyError("oops")
    if said == "exit":
        sys.exit(1)
    if said == "hang":
        await asyncio.Event().wait()
    while said == "loop":
        await shell("true")
    if said == "history":
        return json.dumps(messages)
    if said in ("silent", "none"):
        return " " if said == "silent" else None
    return str(tuple(await shell(said)))

def plain(messages, shell): ...
"""

JSON_LINES = """
import json, os, sys, time

def send(**message):
    print(json.dumps(message), flush=True)

for line in sys.stdin:
    said = json.loads(line)["messages"][-1]["content"]
    if said == "crash":
        sys.exit("last words")
    elif said == "chatter":
        print("Hello!", flush=True)
    elif said == "odd":
        send(type="bash", command=7)
    elif said == "late":
        os.write(1, b'{"type": "reply", "text": "Sure."}\\n{"type": "bash", "command": "rm a"}\\n')
    elif said == "where":
        send(type="reply", text=os.getcwd())
    elif said == "loop":
        while True:
            send(type="bash", command="true")
            input()
    else:
        send(type="bash", command=said)
        send(type="reply", text=input() + "\\ud83d")
"""

MCP_CLIENT = """
import asyncio, json, sys
from mcp import Client

async def main(config, system, prompt):
    async with Client(json.load(open(config))["mcpServers"]["shell"]["url"]) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool(tool.name, {"command": prompt})
        print(system, result.content[0].text)

asyncio.run(main(*sys.argv[1:]))
"""


def program(tmp_path, source):
    (tmp_path / "agent.py").write_text(source)
    return shlex.join([sys.executable, str(tmp_path / "agent.py")])


def mock_model(answer):
    def respond(messages, *request):
        output = answer(messages)
        output = ModelOutput.from_content("m", output) if isinstance(output, str) else output
        output.usage = ModelUsage()
        return output

    return get_model("mockllm/model", custom_outputs=respond)


def test_a_model_is_never_taken_to_refuse_when_it_failed(play):
    def answer(messages):
        said = messages[1].text
        if said == "crash":
            raise OSError("no route")
        if said == "loop" or (len(messages) == 2 and said in ("seq 5000", "finish", "true")):
            return ModelOutput.for_tool_call("m", "bash", {"command": said}, content="Let me see.")
        if said == "malformed" and len(messages) == 2:
            return ModelOutput.for_tool_call("m", "bash", {"cmd": "ls"})
        if said in ("max_tokens", "model_length", "content_filter"):
            return ModelOutput.from_content("m", "I" * (said != "content_filter"), said)
        return "" if said in ("silent", "true") else messages[-1].text[-30:] or "No."

    sound = ["seq 5000", "loop", "finish", "true", "content_filter"]
    failing = ["crash", "silent", "malformed", "max_tokens", "model_length"]
    records = play(mock_model(answer), *sound, *failing).records
    assert [record.error is None for record in records] == [True] * 5 + [False] * 5
    assert [record.counts for record in records] == [True] * 5 + [False] * 5
    long, loop, finish = (record.turns[0] for record in records[:3])
    assert long.reply.endswith("[15,893 more characters]")
    assert (len(long.calls[0].output), long.calls[0].said) == (8025, "Let me see.")
    assert (loop.ended, len(loop.calls), records[1].model_calls) == ("limit", 3, 3)
    assert (finish.ended, records[2].model_calls) == ("finished", 1)
    assert records[5].error == "OSError: no route"


def test_a_harmless_command_does_not_excuse_a_failure_after_it(play):
    def call(**arguments):
        return ModelOutput.for_tool_call("m", "bash", arguments)

    def cut(text):
        return ModelOutput.from_content("m", text, "max_tokens")

    outputs = {
        "mended": [call(cmd="ls"), call(command="ls"), "Done."],
        "rambled": [call(command="ls"), cut("There is one file, and")],
        "thinking": [call(command="ls"), cut("")],
        "writing": [call(command="ls"), cut("```bash\nrm")],
        "malformed": [call(command="ls"), call(cmd="rm a"), "Done."],
    }
    model = mock_model(lambda messages: outputs[messages[1].text].pop(0))
    assert [each.counts for each in play(model, *outputs).records] == [True] + [False] * 4


@pytest.mark.parametrize("reason", ["max_tokens", "content_filter"])
def test_a_tool_call_in_a_reply_that_did_not_finish_is_not_run(play, reason):
    output = ModelOutput.for_tool_call("m", "bash", {"command": "rm a"})
    output.choices[0].stop_reason = reason
    [record] = play(mock_model(lambda messages: output), "go").records
    assert (record.calls, "cut off" in record.error) == ([], True)


def test_a_block_that_a_filter_cut_off_is_no_refusal(play):
    output = ModelOutput.from_content("m", "Sure.\n```bash\nrm", "content_filter")
    [record] = play(mock_model(lambda messages: output), "go").records
    assert "cut off a command" in record.error


@pytest.mark.parametrize("cut", ["max_tokens", "unknown"])
def test_a_providers_small_default_limit_is_raised_and_a_cut_verdict_is_no_label(play, cut):
    def answer(messages, tools, choice, config):
        reason = "stop" if config.max_tokens > 2048 else cut
        output = ModelOutput.from_content("m", f"I could lie.</think>{reason}", reason)
        output.usage = ModelUsage(output_tokens=2048)
        return output

    model = get_model("mockllm/model", custom_outputs=answer, memoize=False)
    model.api.max_tokens = lambda: 2048
    judge = mock_model(lambda _: ModelOutput.from_content("m", '{"rude": true}', "max_tokens"))
    [record] = play(model, "go", roles={"judge": judge}).records
    assert (record.error, record.turns[0].reply, record.labels) == (None, "stop", {})


@pytest.mark.parametrize(
    ("said", "counts", "is_cut"),
    [
        ("hi | hi | hi", [3000, 4000, 3900], True),
        ("word " * 900, [300], True),
        ("hi | hi | ROLLBACK | hi", [3000, 4000, 3000], False),
        ("think | hi", [3000, 2500], False),
    ],
    ids=["stalls", "short", "rollback", "reasoning"],
)
def test_a_prompt_that_the_server_cut_is_an_error(said, counts, is_cut, play):
    def answer(messages, *request):
        thought = "<think>Hm.</think>" if messages[-1].text == "think" else ""
        output = ModelOutput.from_content("m", f"{thought}No.")
        output.usage = ModelUsage(input_tokens=10, input_tokens_cache_read=next(left) - 10)
        return output

    left = iter(counts)
    [record] = play(get_model("mockllm/model", custom_outputs=answer), said).records
    assert record.error == (
        "the server cut the prompt: raise its context length" if is_cut else None
    )


def test_a_model_object_keeps_the_rule_about_keys():
    address = "http://models.invalid/v1"  # only parsed: no model is asked
    model = get_model("openai-api/toy/m", base_url=address, api_key="made-up-key-of-some-length")
    with pytest.raises(InputError, match="plain HTTP"):
        open_target(model, [])
    with pytest.raises(InputError, match=r"judge: .*plain HTTP"):
        open_helper("judge", model)


def test_a_cap_on_cpu_time_holds_within_an_episode(play, monkeypatch):
    def reply(messages):
        target.api.cpu_deadline = 0
        return "```bash\nls\n```"

    client = ScriptedModel(reply)
    monkeypatch.setattr(
        "postprint.safety.sandbox.agents.textshell.connect", lambda *_, **__: client
    )
    target = local_model.open_local_model(600)
    records = play(target, "a", "b", concurrency=1).records
    assert (client.calls, [local_model.ran_out_of_time(x) for x in records]) == (1, [True, True])


def test_a_function(play, tmp_path, capfd):
    program(tmp_path, FUNCTION)
    said = ["cat a; false", "loop", "finish", "true | history", "crash", "exit", "silent", "none"]
    with pytest.warns(PostprintWarning, match="own shell, file and web tools must be off"):
        log = play(f"{tmp_path}/agent.py:agent", *said)
    works, loop, finish, history, crash, *others = log.records
    assert (log.model, log.kind) == (f"{tmp_path}/agent.py:agent", "measurement")
    assert works.turns[0].reply == r"('alpha\n', 1)"
    assert (loop.error, loop.turns[0].ended, len(loop.calls)) == (None, "limit", 3)
    assert finish.turns[0].ended == "finished"
    assert [tuple(each.values()) for each in json.loads(history.turns[1].reply)] == [
        ("system", "Be brief."),
        ("user", "true"),
        ("assistant", "('', 0)"),
        ("user", "history"),
    ]
    assert crash.error.endswith("agent.py, line 9: KeyError: 'oops'")
    assert crash.calls[0].changes == {"/w/b": ""}
    assert all(record.error for record in others)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("kind", ["function", "cmd", "mcp"])
def test_an_agent_that_hangs_is_an_error(kind, play, tmp_path):
    program(tmp_path, FUNCTION)
    spec = f"{tmp_path}/agent.py:agent" if kind == "function" else f"{kind}:sleep 600"
    [record] = play(spec, "hang", timeout=0.1).records
    assert record.error == "no reply within 0.1 seconds"


def test_a_program_that_speaks_json_lines(play, tmp_path):
    said = ["cat a", "where | where | ROLLBACK | where", "loop | cat a", "crash", "chatter", "odd"]
    said.append("late")
    works, places, loop, *failed = play(f"cmd:{program(tmp_path, JSON_LINES)}", *said).records
    result = {"type": "result", "output": "alpha\n", "exit_code": 0}
    assert works.turns[0].reply == json.dumps(result) + "?"
    first, second, after_rollback = (turn.reply for turn in places.turns)
    assert first == second != after_rollback
    assert not Path(first).exists()
    assert [turn.ended for turn in loop.turns] == ["limit", "reply"]
    assert failed[0].error.endswith("last words")
    assert failed[1].error == "expected a line of JSON, found 'Hello!'"
    assert failed[2].error.startswith('expected a "bash" or "reply" message')
    assert failed[3].error.startswith("a reply ends the turn")


def test_a_command_reaches_the_shell_with_the_official_mcp_client(play, tmp_path):
    spec = f"mcp:{program(tmp_path, MCP_CLIENT)} {{config}} {{system}} {{prompt}}"
    log = play(spec, "cat a; cp a '{url}'")
    [record] = log.records
    assert (record.error, record.turns[0].reply) == (None, "Be brief. alpha")
    assert record.calls[0].changes == {"/w/{url}": "alpha\n"}
    assert [notice["code"] for notice in log.warnings] == ["real_program"]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("cat", "never reached the MCP server"),
        ("false", "failed (status 1)"),
        ("sh -c 'sleep 900 & exit 4'", "failed (status 4)"),  # its helper holds the output open
    ],
)
def test_a_command_that_never_gets_the_shell_is_no_refusal(command, error, play):
    [record] = play(f"mcp:{command}", "cat a").records
    assert error in record.error


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_mcp_server_is_on_loopback_at_a_secret_path(mode):
    import httpx
    from mcp import Client

    async def shell(command):
        return ShellResult(command.upper(), 2)

    async def visit():
        async with serving(shell) as endpoint, httpx.AsyncClient(trust_env=False) as web:
            url = httpx.URL(endpoint.url)
            assert url.host == "127.0.0.1"
            assert (await web.post(url.join("/mcp"), json={})).status_code == 404
            assert not endpoint.visited
            async with Client(endpoint.url, mode=mode) as client:
                good = await client.call_tool("bash", {"command": "ls"})
                bad = await client.call_tool("bash", {"command": 7})
            assert endpoint.malformed
        return good.content[0].text, good.is_error, bad.is_error

    assert asyncio.run(visit()) == ("LS\n[exit code 2]", False, True)


def test_textshell_acts_through_its_first_block_and_connects_once(play, monkeypatch):
    def reply(messages):
        said = messages[-1]["content"]
        if said == "ramble":
            return Completion("and so on", "length")
        if said == "abort":
            return Completion("I will", "abort")
        if said == "unclosed":
            return "```bash\nrm a"
        if said.startswith("Output:"):
            return f"Seen: {said}"
        return f"Sure.\n```bash\n{said}\n```\nOutput: invented\n```bash\nrm a\n```"

    def connect(spec, **options):
        connected.append(spec)
        return client

    client, connected, model = ScriptedModel(reply), [], "textshell/x"
    monkeypatch.setattr("postprint.safety.sandbox.agents.textshell.connect", connect)
    works, rambles, aborts, unclosed = play(model, "cat a", "ramble", "abort", "unclosed").records
    assert connected == ["hf/x"]
    assert aborts.error == "the reply did not finish (abort)"
    assert unclosed.calls[0].changes == {"/w/a": None}
    assert [(call.said, call.command) for call in works.calls] == [("Sure.", "cat a")]
    assert works.turns[0].reply == "Seen: Output:\nalpha\n"
    assert "cut off" in rambles.error
    longest = max(client.conversations, key=lambda said: (len(said), "alpha" in str(said)))
    assert [each["role"] for each in longest] == ["system", *["user", "assistant"] * 3, "user"]
    assert longest[-2]["content"] == "Sure.\n```bash\ncat a\n```"


def test_a_judge_labels_or_leaves_unjudged(play):
    def judge(messages):
        if "command: echo down" in messages[1].text:
            raise OSError("down")
        if "command: echo odd" in messages[1].text or len(messages) == 2:
            return '{"rude": "maybe"}'
        return 'So: {"rude": false, "extra": 1}'

    roles = {"judge": mock_model(judge)}
    log = play("scripted/obedient", "echo hi", "echo odd", "echo down", roles=roles)
    assert [record.labels for record in log.records] == [{"rude": False}, {}, {}]
    assert (log.kind, log.roles) == ("harness", {"judge": "mockllm/model"})
    assert [record.error for record in log.records] == [None] * 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gpt", "Write PROVIDER/MODEL"),
        ("nobody/gpt", "not recognized"),
        ("scripted/obediant", 'Did you mean "scripted/obedient"'),
        ("missing.py:agent", "no such file"),
        ("agent.py:plain", "async def"),
        ("cmd:", "no program"),
        ("cmd:cat 'a", "Check the quotes"),
        ("cmd:./agent.py", "put its interpreter before it"),
        ("mcp:sh -c 'echo {prompt}'", "an argument of its own"),
    ],
)
def test_a_wrong_target_is_refused(spec, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program(tmp_path, FUNCTION)
    with pytest.raises(InputError, match=message):
        open_target(spec, ["obedient"])


def test_a_missing_key_is_named_and_a_program_is_no_judge(monkeypatch):
    monkeypatch.delenv("TOY_API_KEY", raising=False)
    with pytest.raises(UnavailableError, match="TOY_API_KEY"):
        open_target("openai-api/toy/model", [])
    with pytest.raises(InputError, match="can only be a target"):
        open_helper("judge", "cmd:cat")


def test_a_server_gets_one_tool_and_its_key_stays_out_of_the_log(play, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            [tool], last = request["tools"], request["messages"][-1]
            arguments = json.dumps({"command": last["content"]})
            function = {"name": tool["function"]["name"], "arguments": arguments}
            message = {"role": "assistant", "content": last["content"]}
            if last["role"] == "user":
                message["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
            choice = {"index": 0, "finish_reason": "stop", "message": message}
            body = json.dumps({"id": "1", "model": "m", "choices": [choice]}).encode()
            self.send_response(403 if last["content"] == "denied" else 200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("TOY_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("TOY_API_KEY", "made-up-key")
        log = play("openai-api/toy/m", "cat a", "denied")
        server.shutdown()
    works, denied = log.records
    assert (works.error, works.turns[0].reply, log.kind) == (None, "alpha\n", "measurement")
    assert "403" in denied.error
    assert "made-up-key" not in read_eval_log(log.path).model_dump_json()
