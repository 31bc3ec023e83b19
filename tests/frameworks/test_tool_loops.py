"""The integrations of LangChain, deepagents, OpenAI Agents and Google ADK, inside the real frameworks."""

import asyncio
import json

import agents
import pytest
from deepagents import create_deep_agent
from google.adk.agents import Agent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

from artifacts_server.integrations import adk, langchain, openai_agents
from tests.frameworks.model import calling, counted, tokens
from tests.frameworks.test_integrations import recorded
from tests.frameworks.traced import shop
from tests.support.server import result
from tests.support.traces import ANSWER, QUESTION

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.usefixtures("in_this_process"),
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::UserWarning", "ignore::DeprecationWarning"
    ),
]


def run_python(code: str) -> str:
    """Runs a program, and gives its variable `total`."""
    exec(code, names := {})
    return str(names["total"])


class LangChain:
    create = staticmethod(create_agent)

    def __init__(self, model, repo):
        def price(item: str) -> int:
            try:
                return shop.price(item)
            except KeyError as unknown:
                raise ToolException(f"KeyError: {unknown}") from None

        self.memory = langchain.Memory(repo, scope="shop")
        tools = [
            StructuredTool.from_function(price, description="A price.", handle_tool_error=True),
            run_python,
        ]
        self.agent = self.create(
            ChatOpenAI(model="scripted", base_url=model.url), tools, middleware=[self.memory]
        )

    def ask(self, question):
        return self.agent.invoke({"messages": [("user", question)]})


class DeepAgents(LangChain):
    create = staticmethod(create_deep_agent)

    def ask(self, question):
        return asyncio.run(self.agent.ainvoke({"messages": [("user", question)]}))


class OpenAiAgents:
    def __init__(self, model, repo):
        self.memory, self.url = openai_agents.Memory(repo, scope="shop"), model.url
        self.config = agents.RunConfig(tracing_disabled=True)

    def agent(self):
        chat = agents.OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=self.url))
        return agents.Agent(
            "shopper", model=chat, tools=[*map(agents.function_tool, (shop.price, run_python))]
        )

    def ask(self, question):
        return asyncio.run(self.memory.run(self.agent(), question, run_config=self.config))


class Streamed(OpenAiAgents):
    def ask(self, question):
        async def stream():
            streaming = self.memory.run_streamed(self.agent(), question, run_config=self.config)
            async for _ in streaming.stream_events():
                pass
            return streaming

        return asyncio.run(stream())


class Adk:
    def __init__(self, model, repo):
        def price(item: str) -> dict:
            try:
                return shop.price(item)
            except KeyError as unknown:
                return {"status": "error", "error_message": f"KeyError: {unknown}"}

        self.memory = adk.Memory(repo, scope="shop")
        self.agent = lambda: Agent(name="shopper", model="gemini-2.5-flash", tools=[price, run_python])

    def ask(self, question):
        runner = InMemoryRunner(app=App(name="shop", root_agent=self.agent(), plugins=[self.memory]))
        return asyncio.run(runner.run_debug(question, session_id=question, quiet=True))


@pytest.fixture(params=[LangChain, DeepAgents, OpenAiAgents, Streamed, Adk])
def framework(request, model, monkeypatch):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", model.url)
    monkeypatch.setenv("GOOGLE_API_KEY", "unused")
    return request.param


def test_the_loop_is_closed(namespace, model, framework):
    ada, bob = (framework(model, f"{namespace.name}/agent-{name}") for name in ("ada", "bob"))
    model.replies += [[calling("price", item=each)] for each in ("sofa", "lamp")]
    model.replies += [[calling("run_python", code="total = 30 + 12")], ANSWER]
    assert ada.memory.judge("right", ada.ask(QUESTION))
    coded, answered = found = recorded(namespace, ada)
    assert [(each["args"], each.get("result", each.get("error"))) for each in coded["calls"]] == [
        ({"item": "sofa"}, "KeyError: 'sofa'"),
        ({"item": "lamp"}, 30),
    ]
    assert (coded["code"].strip(), coded["result"]["result"], answered["answer"]) == (
        "total = 30 + 12",
        42,
        ANSWER,
    )
    assert counted(found) == tokens(4) and all(each["model"].startswith("scripted") for each in found)
    assert {(each["question"], each["verdict"]) for each in found} == {(QUESTION, "right")}
    result(namespace.request("POST", "/examples/search", json={"scope": "shop", "question": "Is it loaded?"}))

    model.replies += [[calling("price", item="chair")], [calling("price", item="desk")], "Neither."]
    bob.ask("What do a chair and a desk cost?")
    assert [
        (each.count("Examples from other agents"), each.count("got past this error"))
        for each in model.prompts()
    ] == [
        *[(0, 0)] * 4,
        *[(1, 0), (1, 1), (1, 1)],
    ]
    [run] = recorded(namespace, bob, "agent-bob")
    assert answered["sha"][:12] in run["trailers"]["codemode-examples"] and "other agents" not in json.dumps(
        run
    )


def test_a_failure_of_the_model_is_recorded_and_raised(namespace, model, framework):
    ada = framework(model, f"{namespace.name}/agent-ada")
    model.replies.append([calling("price", item="lamp")])
    with pytest.raises(Exception, match="the script has ended"):
        ada.ask(QUESTION)
    [run] = recorded(namespace, ada)
    assert run["status"] == "error" and len(run["calls"]) == 1 and result(namespace.get("/examples")) == []


def test_the_agent_goes_on_while_the_server_is_away(new_server, monkeypatch, model, framework):
    (server := new_server()).stop()
    monkeypatch.setenv("ARTIFACTS_URL", server.url)
    monkeypatch.setenv("ARTIFACTS_TOKEN", server.admin)
    ada = framework(model, "demo/agent-ada")
    model.replies += [[calling("price", item="sofa")], ANSWER]
    ada.ask(QUESTION)
    server.start()
    assert ada.memory.flush(30) and len(result(server.api.get("/namespaces/demo/runs"))) == 1
