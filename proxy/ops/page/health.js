// Is anything wrong now? The headline, the warnings, the upstreams and the tools.
import { byId, make, number, overwrite, sentence, short, update } from "./dom.js";
import { lockCommand, locksInDoubt } from "./locks.js";
import { FATES } from "./summary.js";

const TONES = { failing: "bad", degraded: "warn", unknown: "plain", healthy: "good" };
const BREAKERS = {
  open: { enforce: "Breaker open: calls are held back", shadow: "Breaker open: the model's calls would be held back" },
  half_open: { enforce: "Breaker half-open: the next calls are trials", shadow: "Breaker half-open: the next calls would be trials" },
};
const TOOLS_SHOWN = 5;
let allTools = false;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) || [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export function announce(text, tone) {
  overwrite("headline", make("span", { class: tone }, text));
}

const having = (list, health) => list.filter((one) => one.health === health);

function headline(status, warned) {
  const { tools, upstreams } = status, inDoubt = locksInDoubt(status);
  const troubles = ["failing", "degraded"].flatMap((health) =>
    [
      [having(upstreams, health), "upstreams", (one) => (upstreams.length > 1 ? `upstream ${one.name}` : "the upstream")],
      [having(tools, health), "tools", (one) => short(one.tool)],
    ]
      .filter(([found]) => found.length)
      .map(([found, plural, name]) => ({
        text: found.length > 1 ? `${found.length} ${plural} are ${health}` : `${name(found[0])} is ${health}`,
        tone: TONES[health],
        isName: plural === "tools",
      })),
  );
  if (inDoubt) {
    const text = inDoubt > 1 ? `the outcomes of ${number(inDoubt)} writes are unknown` : "the outcome of a write is unknown";
    troubles.unshift({ text, tone: "bad" });
  }
  if (troubles.length) {
    const text = troubles.map((one) => one.text).join(", ");
    return [troubles[0].isName ? text : sentence(text), troubles[0].tone];
  }
  const [text, tone] = withoutTrouble(tools);
  return warned ? [`${text}, but see the warning below`, "warn"] : [text, tone];
}

function withoutTrouble(tools) {
  const unknown = having(tools, "unknown");
  if (!tools.length) return ["No tool has been called yet", ""];
  if (!unknown.length) return ["All tools are healthy", "good"];
  return [`The health of ${unknown.length > 1 ? `${unknown.length} tools` : short(unknown[0].tool)} is unknown`, ""];
}

function healthCell(one, now, breaker) {
  const since = one.since && `the outage began ${duration(now - one.since)} ago`;
  const why = [one.why && sentence(one.why).replace(/\.$/, ""), since].filter(Boolean).join("; ");
  return make(
    "td", { class: "health" },
    make("span", { class: `pill ${TONES[one.health]}` }, sentence(one.health)),
    make("span", { class: "quiet" }, why, breaker && make("div", {}, breaker)),
  );
}

const countCell = (label, count) => make("td", { class: count ? "count" : "count none", "data-label": label.toLowerCase() }, number(count));

function upstreamRow(upstream, now) {
  const windows = Object.entries(upstream.windows).map(
    ([model, tokens]) => `${model}: a window of ${number(tokens)} tokens`,
  );
  const line = (text) => make("div", { class: "quiet" }, text);
  return make(
    "tr", { "data-key": upstream.name },
    make("td", { class: "name" }, upstream.name, line(upstream.url)),
    healthCell(upstream, now),
    make("td", {}, ...windows.map(line)),
    countCell("requests", upstream.requests),
    countCell("failed", upstream.failures),
  );
}

const fateCells = (calls, mode) => Object.entries(FATES).map(([fate, labels]) => countCell(labels[mode], calls[fate]));

// With these rows each column adds up to its sum below.
function restRows({ tools, calls_without_tool: unnamed, mode }) {
  const hidden = allTools ? [] : tools.slice(TOOLS_SHOWN);
  const sums = Object.fromEntries(Object.keys(FATES).map((fate) => [fate, hidden.reduce((sum, one) => sum + one.calls[fate], 0)]));
  const row = (text, calls) => make("tr", {}, make("td", { class: "quiet", colspan: 3 }, text), ...fateCells(calls, mode));
  return [
    hidden.length && row(hidden.length > 1 ? `${number(hidden.length)} more tools` : "1 more tool", sums),
    Object.values(unnamed).some(Boolean) && row("Calls that named no known tool", unnamed),
  ].filter(Boolean);
}

function toolRow(tool, { now, mode }) {
  const fine = tool.outcomes.filter((outcome) => outcome === "ok").length;
  const words = `${fine} of the last ${tool.outcomes.length} calls went well`;
  const bars = tool.outcomes.map((outcome) => make("i", { class: outcome }));
  return make(
    "tr", { "data-key": tool.tool },
    make("td", { class: "name" }, tool.tool),
    healthCell(tool, now, BREAKERS[tool.state]?.[mode]),
    make("td", { class: "results" }, bars.length && make("div", { class: "chart", role: "img", title: words }, ...bars)),
    ...fateCells(tool.calls, mode),
  );
}

function showTools(status) {
  const { tools, mode } = status;
  const fates = Object.values(FATES).map((labels) => make("th", { class: "count" }, labels[mode]));
  const columns = ["Tool, worst first", "Health", "Results, oldest first"].map((name) => make("th", {}, name));
  const rest = restRows(status);
  byId("tool-part").hidden = !tools.length && !rest.length;
  update("other-calls", ...rest);
  update("tool-columns", make("tr", {}, ...columns, ...fates));
  update("tools", ...(allTools ? tools : tools.slice(0, TOOLS_SHOWN)).map((tool) => toolRow(tool, status)));
  byId("tool-part").classList.toggle("all", allTools);
  byId("all-tools").hidden = tools.length <= TOOLS_SHOWN;
  overwrite("all-tools", allTools ? `Show the first ${TOOLS_SHOWN}` : `Show all ${number(tools.length)} tools`);
  byId("all-tools").onclick = () => {
    allTools = !allTools;
    getSelection().removeAllRanges();
    showTools(status);
    byId("tool-part").scrollIntoView({ block: "nearest" }); // its height has changed, on a phone by more than a screen
  };
}

export function showHealth(status, idle) {
  const warnings = [
    !status.store.up && `Keyed writes are refused, and model traffic goes on with local state: ${status.store.trouble}.`,
    !status.policy_valid && "The policy file has a mistake, so the old policy is in force. The log says where.",
    status.store.up && status.ledger.trouble && `The open locks can't be listed: ${status.ledger.trouble}.`,
    ...status.notices,
  ].filter(Boolean);
  update("warnings", ...warnings.map((text) => make("p", { class: "card warn" }, text)));
  announce(...(idle && !warnings.length && !locksInDoubt(status) ? ["Waiting for your agent", ""] : headline(status, warnings.length)));
  const first = status.locks.find((one) => one.in_doubt), command = first && lockCommand(first.id, status.ledger);
  overwrite("next-step", ...(command ? [`To see the latest, a call to ${short(first.tool)}, run:`, make("code", {}, command)] : []));
  overwrite("window-column", status.upstreams.some((one) => Object.keys(one.windows).length) && "Learnt context windows");
  update("upstreams", ...status.upstreams.map((upstream) => upstreamRow(upstream, status.now)));
  showTools(status);
}
