// The sums. What shadow mode would have done stands apart from what was done, and is never added to it.
import { make, number, update } from "./dom.js";

export const FATES = {
  as_they_were: { enforce: "As they were", shadow: "Fine as they were" },
  rescued: { enforce: "Rescued", shadow: "Would have rescued" },
  given_up: { enforce: "Given up", shadow: "Would have given up" },
  withheld: { enforce: "Withheld", shadow: "Would have withheld" },
};
const FIGURES = {
  ...FATES,
  reprompts: { enforce: "Re-prompts", shadow: "Would have asked again" },
  replays: { enforce: "Replays", shadow: "Would have replayed" },
  fitted: { enforce: "Prompts fitted", shadow: "Prompts it would have fitted" },
  shortlisted: { enforce: "Tools shortlisted", shadow: "Tools it would have shortlisted" },
  adaptations: { enforce: "Adaptations", shadow: "Adaptations it would have made" },
  loops: { enforce: "Calls in a loop", shadow: "Calls in a loop" },
  tokens_spent: { enforce: "Tokens spent", shadow: "Tokens it would have spent" },
  tokens_saved: { enforce: "Tokens saved (estimate)", shadow: "Tokens it would have saved (estimate)" },
};
const HINTS = {
  as_they_were: "Calls that needed nothing",
  rescued: "Calls made usable by a repair or by asking the model again",
  given_up: "Calls that could not be made usable",
  withheld: "Sound calls that the agent did not get, such as a repeat of a write that may run only once",
  fitted: "Prompts whose tool results were shortened to fit the model's window",
  shortlisted: "Requests with more tools than the model can take, of which it got the best matches",
  adaptations: "Changes that put a request in a form that the provider takes",
  loops: "Calls that the model kept making, and was told so",
  reprompts: "Faults for which the model is asked again. Shadow mode can't know whether that would rescue the call",
  replays: "Failed calls issued again without the model",
  tokens_spent: "Tokens of replies that were not delivered",
  tokens_saved: "Tokens kept out of prompts by cuts and replays",
};
const ONLY_IF_ANY = ["fitted", "shortlisted", "adaptations", "loops"];
const TITLES = { enforce: "Calls while enforcing", shadow: "Calls in shadow mode, which changes none" };
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const hasTraffic = (sums) => sums.requests + sums.gateway_calls > 0;

function group(mode, sums) {
  const traffic = ` · ${counted(sums.requests, "model request")}, ${counted(sums.gateway_calls, "gateway call")}`;
  const figures = Object.entries(FIGURES).filter(([field]) => sums[field] || !ONLY_IF_ANY.includes(field)).map(([field, labels]) =>
    make("div", { title: HINTS[field] }, make("dt", {}, labels[mode]), make("dd", { "data-field": field }, number(sums[field]))),
  );
  return make(
    "div", { "data-key": mode },
    make("h3", {}, TITLES[mode], make("span", { class: "quiet" }, traffic)),
    make("dl", {}, ...figures),
  );
}

export function showSummary({ summary, mode }) {
  const earlier = Object.keys(TITLES).filter((other) => other !== mode && hasTraffic(summary[other]));
  update("summary", ...[mode, ...earlier].map((one) => group(one, summary[one])));
}
