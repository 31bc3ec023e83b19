import asyncio
import os
import sys

import shop
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner

os.environ |= {"GOOGLE_GEMINI_BASE_URL": os.environ["OPENAI_BASE_URL"], "GOOGLE_API_KEY": "unused"}
shop.start_tracing()
if "openinference" in sys.argv:
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    GoogleADKInstrumentor().instrument()

runner = InMemoryRunner(Agent(name="shopper", model="gemini-2.5-flash", tools=[shop.price]))
asyncio.run(runner.run_debug(shop.QUESTION, session_id="chat-1", quiet=True))
