"""A server with a small context window, and results that fill it."""

from aiohttp import web


def report(number, rows=600):
    lines = [f"Station {number}-{row}: {row % 30} degrees and dry" for row in range(rows)]
    lines[rows // 2] = f"Porto: {number} degrees"
    return "\n".join(lines)


class SmallWindow:
    def __init__(self, provider, tokens):
        self.provider, self.tokens, self.refusals = provider, tokens, 0

    def saying(self, say):
        """`say` may be a function of the request's body."""

        async def handle(request):
            count = len(self.provider.raw[-1]) // 4
            if count <= self.tokens:
                return await self.provider.answer(request, say(self.provider.bodies[-1]) if callable(say) else say)
            self.refusals += 1
            why = f"The maximum context length is {self.tokens} tokens. Your messages resulted in {count} tokens."
            return web.json_response({"error": {"message": why}}, status=400)

        return handle
