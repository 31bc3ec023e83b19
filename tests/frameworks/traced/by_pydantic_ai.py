import sys

import shop
from pydantic_ai import Agent
from pydantic_ai_harness import CodeMode

shop.start_tracing()
Agent.instrument_all()
capabilities = [] if "direct" in sys.argv else [CodeMode()]
agent = Agent("openai-chat:scripted", name="shopper", tools=[shop.price], capabilities=capabilities)
agent.run_sync(shop.QUESTION, conversation_id="chat-1")
