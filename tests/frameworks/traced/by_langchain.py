import os
import sys

import shop
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def run_python(code: str) -> str:
    """Runs a program, and gives its variable `total`."""
    exec(code, names := {})
    return str(names["total"])


shop.start_tracing()
if "openinference" in sys.argv:
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
elif "openllmetry" in sys.argv:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()
else:
    os.environ |= {
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_OTEL_ENABLED": "true",
        "LANGSMITH_OTEL_ONLY": "true",
    }
    os.environ |= {"LANGSMITH_ENDPOINT": os.environ["OPENAI_BASE_URL"], "LANGSMITH_API_KEY": "unused"}

agent = create_agent(ChatOpenAI(model="scripted"), [shop.price, run_python], name="shopper")
agent.invoke({"messages": [("user", shop.QUESTION)]}, {"configurable": {"thread_id": "chat-1"}})
if "langsmith" in sys.argv:
    from langchain_core.tracers.langchain import wait_for_all_tracers

    wait_for_all_tracers()
