"""A plain tool loop on the openai SDK."""

import json
import os

from openai import OpenAI
from weather import QUESTION, forecast

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]

client, messages = OpenAI(), [{"role": "user", "content": QUESTION}]
for _ in range(10):
    reply = client.chat.completions.create(model=os.getenv("MODEL", "gpt-4o-mini"), messages=messages, tools=TOOLS)
    message = reply.choices[0].message
    if not message.tool_calls:
        print(message.content)
        break
    messages.append(message)
    for call in message.tool_calls:
        try:
            result = forecast(**json.loads(call.function.arguments))
        except ConnectionError as error:
            result = f"Error: {error}"  # the proxy learns of a failure only from the result
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
