// The Vercel AI SDK. generateText takes one step unless told otherwise, and each replay is a step.
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

let runs = 0;
const get_weather = tool({
  description: "The weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => {
    if (++runs <= 2) throw new Error("the weather service answered 503 Service Unavailable");
    return `${city}: 18°C and sunny`;
  },
});

const { text } = await generateText({
  model: openai(process.env.MODEL ?? "gpt-4o-mini"),
  tools: { get_weather },
  stopWhen: stepCountIs(10),
  prompt: "What is the weather in Paris?",
});
console.log(text);
