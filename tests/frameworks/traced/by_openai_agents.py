import sys

import agents
import shop
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor


def run_python(code: str) -> str:
    """Runs a program, and gives its variable `total`."""
    exec(code, names := {})
    return str(names["total"])


shop.start_tracing()
OpenAIAgentsInstrumentor().instrument()  # It replaces the SDK's own exporter.
agents.set_default_openai_api("responses" if "responses" in sys.argv else "chat_completions")
tools = [agents.function_tool(shop.price), agents.function_tool(run_python)]
with using_session("chat-1"):
    agents.Runner.run_sync(agents.Agent("shopper", model="scripted", tools=tools), shop.QUESTION)
