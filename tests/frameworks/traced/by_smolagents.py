import sys

import shop
from openinference.instrumentation import using_session
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

shop.start_tracing()
SmolagentsInstrumentor().instrument()
kind = ToolCallingAgent if "direct" in sys.argv else CodeAgent
with using_session("chat-1"):
    kind([tool(shop.price)], OpenAIModel("scripted"), name="shopper", verbosity_level=0).run(shop.QUESTION)
