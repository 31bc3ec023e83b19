"""The constants that both the API's models and the prompts use. Importing them loads no library."""

TOOLS = "tools"
"""The connector of tools that belong to none."""
EXAMPLES_TRAILER = "Codemode-Examples"
CALLS_ONLY = "calls"
"""The `sandbox` of an example whose agent called its tools directly, and wrote no code."""
SOLUTION_CHARACTERS = 6000
RELATED_SCORE = 0.35
"""The score below which an example is about something else, and is left out of prompts."""
MAX_QUESTION_CHARACTERS = 16_000
EARLIER_KEPT = 3
"""How many of the earlier questions, the latest ones, are read and stored."""
