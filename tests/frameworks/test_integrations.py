"""The Python integrations, inside their real frameworks."""

import asyncio
import threading
import time

import pydantic_ai
import pytest
import smolagents
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness import CodeMode

from artifacts_server.client import ArtifactsError
from artifacts_server.integrations.pydantic_ai import Memory
from artifacts_server.integrations.smolagents import remember
from tests.frameworks.model import calling, counted, tokens
from tests.frameworks.traced.shop import price
from tests.support.endpoint import Endpoint
from tests.support.server import Namespace, result
from tests.support.traces import ANSWER, QUESTION, runs

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.usefixtures("in_this_process"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

STEPS = [
    "AWAIT price(item='sofa')",
    "lamp = AWAIT price(item='lamp')",
    "total = lamp + AWAIT price(item='bulb')\ntotal",
]


def as_step(code):
    return f"Thought: so.\n<code>\n{code}\n</code>"


class Smolagents:
    def __init__(self, model, repo, tools=(price,), **options):
        self.model, chat = model, smolagents.OpenAIModel("scripted", api_base=model.url)
        self.agent = smolagents.CodeAgent([*map(smolagents.tool, tools)], chat, verbosity_level=-1)
        self.memory = remember(self.agent, repo, **{"scope": "shop"} | options)

    def ask(self, question=QUESTION, steps=STEPS):
        """The answer, and the tokens that the framework counted."""
        codes = [*steps, f"final_answer({ANSWER!r})"]
        self.model.replies += [as_step(code.replace("AWAIT ", "")) for code in codes]
        done = self.agent.run(question, return_full_result=True)
        return done.output, (done.token_usage.input_tokens, done.token_usage.output_tokens)


class PydanticAi:
    def __init__(self, model, repo, tools=(price,), **options):
        self.model, self.memory = model, Memory(repo, **{"scope": "shop"} | options)
        chat = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model.url))
        self.agent = pydantic_ai.Agent(chat, tools=tools, capabilities=[CodeMode(), self.memory])

    def ask(self, question=QUESTION, steps=STEPS):
        self.model.replies += [[calling("run_code", code=code.replace("AWAIT", "await"))] for code in steps]
        self.model.replies.append(ANSWER)
        done = asyncio.run(self.agent.run(question))
        return done.output, (done.usage.input_tokens, done.usage.output_tokens)


both = pytest.mark.parametrize("framework", [Smolagents, PydanticAi])


def recorded(namespace, agent, repo="agent-ada"):
    assert agent.memory.flush(30)
    return runs(namespace, 1, repo)


@both
def test_the_loop_is_closed(namespace, model, framework):
    ada = framework(model, f"{namespace.name}/agent-ada", labels={"version": "B"})
    assert ada.ask() == (ANSWER, tokens(4))
    found = recorded(namespace, ada)
    assert [run["status"] for run in found] == ["error", "completed", "completed", "completed"]
    assert [
        [(each["args"], each.get("result", each.get("error"))) for each in run["calls"]] for run in found
    ] == [
        [({"item": "sofa"}, "KeyError: 'sofa'")],
        [({"item": "lamp"}, 30)],
        [({"item": "bulb"}, 12)],
        [],
    ]
    assert found[2]["result"]["result"] == 42 and [run["answer"] for run in found] == [None] * 3 + [ANSWER]
    assert counted(found) == tokens(4) and len({run["session"] for run in found}) == 1
    assert all(run["model"].startswith("scripted") and run["labels"] == {"version": "B"} for run in found)
    assert {run["question"] for run in found} == {QUESTION} and "xample 1" not in model.prompts()[0]

    assert ada.memory.judge("right", note="It adds up")
    bob = framework(model, f"{namespace.name}/agent-bob")
    bob.ask("How much are a bulb and a lamp together?", ["AWAIT price(item='lamp')"])
    for prompt in model.prompts()[4:]:
        assert (
            prompt.count("Verified example 1") == 1 and "total = lamp + " in prompt and "sofa" not in prompt
        )
    assert bob.memory.judge("wrong")
    lineage = {run["trailers"]["codemode-examples"] for run in recorded(namespace, bob, "agent-bob")}
    assert lineage == {f"agent-ada@{found[-1]['sha'][:12]}"}
    [example] = [each for each in result(namespace.get("/examples")) if each["repo"] == "agent-ada"]
    assert example["record"] == {"right": 0, "wrong": 1}

    bob.ask("Who wrote the opera Tosca?", [])
    assert "xample 1" not in model.prompts()[-1]


@both
def test_audit_and_replay_follow_shared_variables(namespace, model, framework, tmp_path):
    ada = framework(model, name := f"{namespace.name}/agent-ada")
    ada.ask()
    adding, cli = recorded(namespace, ada)[2]["sha"], namespace.server.cli
    for run in ("HEAD", adding):
        assert "3 of 3 calls are the same, and so is the ending" in cli("run", "replay", name, run).stdout
    (edited := tmp_path / "edited.py").write_text("lamp")
    assert (
        "the code ends before this call"
        in cli("run", "replay", name, adding, "--code", edited, check=False).stdout
    )
    findings = cli("run", "audit", name, "--json", check=False).stdout
    assert "call_failed" in findings and "not_code_mode" not in findings


@both
def test_the_agent_goes_on_while_the_server_is_away(new_server, model, framework):
    server = new_server()
    server.stop()
    ada = framework(model, "demo/agent-ada", url=server.url, token=server.admin)
    assert ada.ask()[0] == ANSWER and not ada.memory.flush(0.1)
    server.start()
    assert counted(recorded(Namespace(server), ada)) == tokens(4)


@both
def test_a_search_that_hangs_is_not_waited_for(model, framework, caplog):
    answering = threading.Event()
    with Endpoint(lambda _: answering.wait() and (413, {})) as hanging:
        agent = framework(model, "demo/agent-ada", url=hanging.url, search_seconds=0.1)
        assert agent.ask()[0] == ANSWER and "the search took over 0.1 s" in caplog.text
        answering.set()
        assert agent.memory.flush(30)


@both
def test_runs_are_kept_when_the_token_lacks_the_scope(namespace, model, framework):
    ada = framework(model, f"{namespace.name}/agent-ada", scope="other")
    ada.ask()
    assert recorded(namespace, ada)[-1]["answer"] == ANSWER and result(namespace.get("/examples")) == []


@both
def test_a_model_that_fails_ends_the_session(namespace, model, framework):
    ada = framework(model, f"{namespace.name}/agent-ada")
    with pytest.raises(Exception, match="the script has ended"):
        ada.agent.run(QUESTION) if framework is Smolagents else asyncio.run(ada.agent.run(QUESTION))
    assert "the script has ended" in recorded(namespace, ada)[-1]["error"]
    assert result(namespace.get("/examples")) == []


def catalogue(pages: int) -> str:
    """Gives the catalogue.

    Args:
        pages: Its length.
    """
    return "lamp " * 200 * pages


@both
def test_a_huge_result_is_cut_and_says_so(namespace, model, framework):
    ada = framework(model, name := f"{namespace.name}/agent-ada", tools=[catalogue])
    ada.ask(steps=["len(AWAIT catalogue(pages=20_000))"])
    first, _ = recorded(namespace, ada)
    assert first["result"]["result"] == 20_000_000 and "from 20,000,002 bytes" in first["calls"][0]["result"]
    said = namespace.server.cli("run", "replay", name, first["sha"], check=False).stdout
    assert "a value that was cut short" in said


@both
def test_mistaken_settings_raise_at_once(model, framework):
    for repo, options in [
        ("agent-ada", {}),
        ("demo/agent-ada", {"scope": "a b"}),
        ("demo/ada", {"scop": "s"}),
    ]:
        with pytest.raises((ArtifactsError, TypeError)):
            framework(model, repo, **options)


def test_smolagents_plans_streams_and_goes_on(namespace, model):
    ada = Smolagents(model, f"{namespace.name}/agent-ada")
    ada.agent.planning_interval = 9
    model.replies += ["A plan.", as_step("lamp = price('lamp')\nfinal_answer(lamp)")]
    assert [*ada.agent.run("What does a lamp cost?", stream=True)][-1].output == 30
    ada.agent.planning_interval = None
    model.replies += [as_step("final_answer(2 * lamp)")]
    assert ada.agent.run("And two?", reset=False) == 60
    found = recorded(namespace, ada)
    assert [(run["question"], run["answer"], run["session"]) for run in found] == [
        ("What does a lamp cost?", "30", ada.memory.session),
        ("And two?", "60", ada.memory.session),
    ]
    assert counted(found) == tokens(3)
    namespace.server.cli("run", "replay", f"{namespace.name}/agent-ada")


def test_smolagents_runs_out_of_steps(namespace, model):
    ada = Smolagents(model, f"{namespace.name}/agent-ada")
    model.replies += ["There is no code here.", as_step("print(price('lamp'))"), "About 30."]
    assert ada.agent.run(QUESTION, max_steps=2) == "About 30."
    found = recorded(namespace, ada)
    assert [run["status"] for run in found] == ["error", "completed", "error"] and counted(found) == tokens(3)
    assert found[-1]["answer"] == "About 30." and result(namespace.get("/examples")) == []


def test_pydantic_ai_keeps_runs_apart_and_direct_calls(namespace):
    def reply(messages, _info):
        item = messages[0].parts[0].content
        call = pydantic_ai.ToolCallPart("price", {"item": item})
        time.sleep(0.01)
        return pydantic_ai.ModelResponse([call if len(messages) == 1 else pydantic_ai.TextPart(item.upper())])

    memory = Memory(f"{namespace.name}/agent-ada", scope="shop")
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[price], capabilities=[memory])

    async def together():
        return await asyncio.gather(agent.run("lamp"), agent.run("bulb"))

    lamp, _ = asyncio.run(together())
    assert memory.judge("right", lamp)
    assert sorted(
        (run["answer"], run["verdict"], [(each["result"], each["via"]) for each in run["calls"]])
        for run in runs(namespace, 2)
    ) == [("BULB", None, [(12, "direct")]), ("LAMP", "right", [(30, "direct")])]


def test_a_streamed_run_is_judged_when_it_ends(namespace, model):
    ada = PydanticAi(model, f"{namespace.name}/agent-ada")
    model.replies += [[calling("run_code", code="await price(item='lamp')")], ANSWER]

    async def stream():
        async with ada.agent.run_stream(QUESTION) as streamed:
            assert await streamed.get_output() == ANSWER and ada.memory.judge("wrong", streamed)

    asyncio.run(stream())
    assert [run["verdict"] for run in recorded(namespace, ada)] == ["wrong", "wrong"]


@pytest.mark.parametrize("helper_has_memory", [True, False])
def test_an_agent_that_delegates_counts_each_token_once(namespace, model, helper_has_memory):
    async def delegate(ctx: pydantic_ai.RunContext[None]) -> str:
        return (await helper.run("Help me", usage=ctx.usage)).output

    ada = PydanticAi(model, f"{namespace.name}/agent-ada", tools=[delegate])
    helper = pydantic_ai.Agent(ada.agent.model, capabilities=[ada.memory] * helper_has_memory)
    model.replies += [[calling("run_code", code="await delegate()")], "Helped", ANSWER]
    asyncio.run(ada.agent.run(QUESTION))
    assert ada.memory.judge("right") and counted(found := recorded(namespace, ada)) == tokens(3)
    assert {run["question"] for run in found if run["verdict"]} == {QUESTION}


def test_refused_calls_and_approvals(namespace, model):
    ada = PydanticAi(model, f"{namespace.name}/agent-ada")
    tools, outputs = (
        [pydantic_ai.Tool(price, requires_approval=True)],
        [str, pydantic_ai.DeferredToolRequests],
    )
    agent = pydantic_ai.Agent(ada.agent.model, tools=tools, output_type=outputs, capabilities=[ada.memory])
    model.replies += [[calling("nothing", a=1)], [calling("price", item="lamp")], ANSWER]
    paused = asyncio.run(agent.run(QUESTION))
    approved = pydantic_ai.DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    asyncio.run(agent.run(message_history=paused.all_messages(), deferred_tool_results=approved))
    first, second = found = recorded(namespace, ada)
    assert {(run["status"], run["question"]) for run in found} == {("completed", QUESTION)}
    [refused], [made] = first["calls"], second["calls"]
    assert refused["args"] == {"a": 1} and "Unknown tool" in refused["error"] and made["result"] == 30
    assert [each["sha"] for each in result(namespace.get("/examples"))] == [second["sha"]]


def test_a_managed_agents_question_is_its_own_task(namespace, model):
    ada = Smolagents(model, f"{namespace.name}/agent-ada")
    ada.agent.name = "helper"
    model.replies += [as_step("final_answer(42)")]
    ada.agent(QUESTION)
    assert [run["question"] for run in recorded(namespace, ada)] == [QUESTION]


def stock(item: str) -> int:
    """Gives how many of an item are in stock.

    Args:
        item: Its name.
    """
    return 7


@both
def test_an_agent_is_shown_only_what_it_can_run(framework, model, namespace):
    other = PydanticAi if framework is Smolagents else Smolagents
    first = other(model, f"{namespace.name}/agent-ada")
    first.ask()
    assert first.memory.flush(30)
    bob = framework(model, f"{namespace.name}/agent-bob", tools=(stock,))
    bob.ask(steps=["1"])
    assert "from other agents" not in model.prompts()[-1] and bob.memory.flush(30)
    result(namespace.repo("agent-bob").request("DELETE"))
    framework(model, f"{namespace.name}/agent-cy").ask(steps=["1"])
    assert "It made these calls" in model.prompts()[-1] and "lamp = " not in model.prompts()[-1]


def test_an_agent_takes_part_in_the_holdout(model, namespace):
    teacher = PydanticAi(model, f"{namespace.name}/agent-ada")
    teacher.ask()
    assert teacher.memory.flush(30)
    result(namespace.request("PUT", "/scopes/shop", json={"holdout": 0.5}))
    pupil, were_shown = PydanticAi(model, f"{namespace.name}/agent-bob"), []
    while len({*were_shown}) < 2:
        pupil.ask()
        were_shown.append("from other agents" in model.prompts()[-1])
        assert len(were_shown) < 40
    assert pupil.memory.flush(30)
    sides = [each["memory"] for each in reversed(result(namespace.get("/sessions", repo="agent-bob")))]
    assert sides == ["shown" if each else "withheld" for each in were_shown]


def test_a_conversations_earlier_questions_are_offered_too(model, namespace):
    ada, bob = (
        Smolagents(model, f"{namespace.name}/agent-ada"),
        PydanticAi(model, f"{namespace.name}/agent-bob"),
    )
    ada.ask()
    model.replies.append(as_step("final_answer(price(item='bulb'))"))
    ada.agent.run("and a bulb?", reset=False)
    model.replies += [ANSWER, [calling("run_code", code="await price(item='bulb')")], ANSWER]
    asyncio.run(
        bob.agent.run("and a bulb?", message_history=asyncio.run(bob.agent.run(QUESTION)).all_messages())
    )
    assert ada.memory.flush(30) and bob.memory.flush(30)
    listed = result(namespace.get("/examples"))
    assert [each["earlier"] for each in listed if each["question"] == "and a bulb?"] == [[QUESTION]] * 2


@both
def test_an_error_brings_how_others_got_past_it(namespace, model, framework):
    ada, bob = (framework(model, f"{namespace.name}/agent-{name}") for name in ("ada", "bob"))
    ada.ask()
    recorded(namespace, ada)
    bob.ask("Which chairs are there?", ["AWAIT price(item='chair')", "AWAIT price(item='desk')"])
    assert [each.count("got past this error") for each in model.prompts()[4:]] == [0, 1, 1]
    assert "price(item='sofa')" in model.prompts()[-1]
    assert "other agents" not in str(recorded(namespace, bob, "agent-bob"))
