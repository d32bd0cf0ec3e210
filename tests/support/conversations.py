"""Conversations that take chat templates down their different paths."""


def says(role: str, content: str, **more) -> dict:
    return {"role": role, "content": content, **more}


def call(number: int, **arguments) -> dict:
    function = {"name": "forecast", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int, content: str) -> dict:
    return says("tool", content, tool_call_id=f"call0000{number}", name="forecast")


PROPERTIES = {
    "town": {"type": "string", "description": 'Such as "Tromsø" or <北京>, & so on'},
    "days": {"type": "array", "description": "Ahead", "items": {"type": "integer"}},
    "scale": {"type": "string", "description": "Degrees", "enum": ["°C", "°F"], "default": "°C"},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["town"]}
FORECAST = {"name": "forecast", "description": "A town's weather.\n", "parameters": PARAMETERS}
CLOCK = {"name": "clock", "description": "Now", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (FORECAST, CLOCK)]

SYSTEM = says("system", " Answer briefly.\n")
QUESTION = says("user", "Will it rain in Tromsø?")
ANSWER = says("assistant", "Yes, a little.")
AGAIN = [says("user", "\tИ завтра? 🌧️ 明日は\u3000"), says("assistant", " Nei — {{ tørt }}.\n")]
ODD = {"town": "Trom\"sø'\\\n", "days": [1, 2.5, 1e-7], "sure": True, "by": None, "at": {}}
CALLED = [QUESTION, says("assistant", "", tool_calls=[call(1, **ODD)]), result(1, '{"mm": 3}')]
BOTH = says("assistant", "Looking.", tool_calls=[call(1, town="Oslo"), call(2, town="北京")])
THOUGHT = says("assistant", "<think>\nClouds.\n</think>\n\nYes.")
REASONED = says("assistant", "No.", reasoning_content="Sun.")

CONVERSATIONS = {
    "one question": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "turns": {"messages": [QUESTION, ANSWER, AGAIN[0]]},
    "finished": {"messages": [SYSTEM, QUESTION, ANSWER, *AGAIN], "prompt": False},
    "empty texts": {"messages": [says("user", ""), says("assistant", ""), says("user", " ")]},
    "tools": {"messages": [QUESTION], "tools": TOOLS},
    "system and tools": {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    "a result": {"messages": [SYSTEM, *CALLED], "tools": TOOLS},
    "after a result": {"messages": [*CALLED, ANSWER, *AGAIN], "tools": TOOLS, "prompt": False},
    "two calls": {"messages": [QUESTION, BOTH, result(1, "dry"), result(2, "雨")], "tools": TOOLS},
    "thoughts": {"messages": [QUESTION, THOUGHT, AGAIN[0], REASONED], "prompt": False},
    "no thinking": {"messages": [QUESTION], "enable_thinking": False},
    "out of turn": {"messages": [QUESTION, QUESTION, SYSTEM]},
}
