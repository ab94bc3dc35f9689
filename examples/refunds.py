"""An agent that pays refunds. It knows nothing of toolmend, and its tool has no idempotency key."""

import json
import os
import urllib.request

from openai import OpenAI

FIELDS = {"order_id": {"type": "string"}, "cents": {"type": "integer"}}
PARAMETERS = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": PARAMETERS}}]


def refund(order_id: str, cents: int) -> str:
    body = json.dumps({"order_id": order_id, "cents": cents}).encode()
    try:
        with urllib.request.urlopen(os.environ["PAYMENTS_URL"], body, timeout=60) as response:
            return response.read().decode()
    except OSError as error:
        return f"Error: {error}"


client, messages = OpenAI(), [{"role": "user", "content": "Refund 500 cents of order A1."}]
for _ in range(10):
    reply = client.chat.completions.create(model=os.getenv("MODEL", "gpt-4o-mini"), messages=messages, tools=TOOLS)
    message = reply.choices[0].message
    if not message.tool_calls:
        print(message.content)
        break
    messages.append(message)
    for call in message.tool_calls:
        result = refund(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
