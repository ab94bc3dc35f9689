"""An agent whose refunds a person reviews: `reviewed_agent.py LIBRARY DECISION...`. It prints each refund that it pays.

A decision is `approve`, `reject`, or on LangChain the order that the reviewer edits the call to.
"""

import sys


def refund(order: str, cents: int) -> str:
    """Refund an order."""
    print(order, cents)
    return '{"receipt": "re_1"}'


def langchain(decisions):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    review = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent("openai:m", [refund], middleware=[review], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    state = agent.invoke({"messages": ["Refund it."]}, thread)
    while state.get("__interrupt__"):
        decision = {"type": (word := next(decisions))}
        if word not in ("approve", "reject"):
            decision = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": word, "cents": 500}}}
        state = agent.invoke(Command(resume={"decisions": [decision]}), thread)


def openai_agents(decisions):
    from agents import Agent, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent(name="Refunds", model="m", tools=[function_tool(refund, needs_approval=True)])
    result = Runner.run_sync(agent, "Refund it.")
    while result.interruptions:
        state = result.to_state()
        getattr(state, next(decisions))(result.interruptions[0])
        result = Runner.run_sync(agent, state)


def pydantic_ai(decisions):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool

    agent = Agent("openai:m", tools=[Tool(refund, requires_approval=True)], output_type=[str, DeferredToolRequests])
    result = agent.run_sync("Refund it.")
    while isinstance(result.output, DeferredToolRequests):
        approvals = {call.tool_call_id: next(decisions) == "approve" for call in result.output.approvals}
        results = DeferredToolResults(approvals=approvals)
        result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=results)


if __name__ == "__main__":
    globals()[sys.argv[1]](iter(sys.argv[2:]))
