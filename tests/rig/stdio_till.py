"""A stdio MCP server with no SDK, so that it starts at once. Its argument is the file in which it notes each charge."""

import json
import os
import subprocess
import sys
import time


def say(**message):
    print(json.dumps(message | {"jsonrpc": "2.0"}), flush=True)


def run(name, key="", size=0):
    if name == "charge":
        with open(sys.argv[1], "a") as ledger:
            ledger.write(f"{key}\n")
        time.sleep(0.001)
        return key
    if name == "hang":
        time.sleep(size or 60)
    if name == "ask":
        say(id=0, method="elicitation/create", params={"message": key})
        return sys.stdin.readline()
    if name == "pids":
        return json.dumps([os.getpid(), *(subprocess.Popen(["sleep", "60"]).pid for _ in range(size))])
    if name == "noisy":
        print('Connecting...\n{"level": "info"}', flush=True)
    return "x" * size


for request in map(json.loads, iter(sys.stdin.readline, "")):
    if request.get("method") == "tools/call":
        text = run(request["params"]["name"], **request["params"]["arguments"])
        say(result={"content": [{"type": "text", "text": text}]}, id=request["id"])
    elif "id" in request and "method" in request:
        say(id=request["id"], result={})
