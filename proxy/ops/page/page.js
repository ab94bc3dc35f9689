// Everything from /status goes in as text nodes, never as markup.
const STATES = { closed: ["Closed", "good"], half_open: ["Half-open", "warn"], open: ["Open", "bad"] };
const RECENT_SHOWN = 8;
const byId = (id) => document.getElementById(id);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const sum = (counts, ...kinds) => kinds.reduce((total, kind) => total + (counts[kind] || 0), 0);

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) || [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

function setText(id, text, className = byId(id).className) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).className = className;
}

function warn(...texts) {
  const shown = texts.filter(Boolean);
  if (byId("warnings").textContent !== shown.join("")) {
    byId("warnings").replaceChildren(...shown.map((text) => make("p", "card warn", text)));
  }
}

function toolRow(tool, now) {
  const [state, tone] = STATES[tool.state];
  const since = tool.since ? make("span", "quiet", `sick for ${span(now - tool.since)}`) : "";
  const chart = make("div", "chart", ...tool.outcomes.map((outcome) => make("i", outcome)));
  const failed = tool.outcomes.filter((outcome) => outcome === "tool_failure").length;
  chart.role = "img";
  chart.title = chart.ariaLabel = `${failed} of the last ${tool.outcomes.length} results failed`;
  const count = (label, ...kinds) => {
    const cell = make("td", "", compact(sum(tool.counts, ...kinds)));
    cell.dataset.label = label;
    return cell;
  };
  return make(
    "tr", "",
    make("td", "name", tool.tool),
    make("td", "", make("span", `pill ${tone}`, state), since),
    make("td", "", chart),
    count("calls", tool.counts.call ? "call" : "gateway_call"),
    count("mended", "repair", "lift", "reprompt"),
    count("retried", "replay", "retry"),
  );
}

function recentRow(event) {
  const time = make("time", "", new Date(event.time * 1000).toLocaleTimeString([], { hour12: false }));
  const words = event.text[0].toUpperCase() + event.text.slice(1);
  const times = event.count > 1 ? make("span", "quiet", ` · ${compact(event.count)} times`) : "";
  return make("li", "", time, make("span", "name", event.tool), make("span", "", words, times));
}

function show(status) {
  const { totals, tools, now } = status;
  const shadow = status.mode === "shadow";
  setText("mode", shadow ? "Shadow mode: changing nothing" : "Enforcing", `pill ${shadow ? "warn" : "good"}`);
  setText("about", `v${status.version} · ${status.store.kind} store · up ${span(now - status.started)}`);
  setText("export", `export OPENAI_BASE_URL=${status.base_url}`);
  warn(
    !status.store.up && "Redis is not answering. Model traffic goes on with local state, and keyed writes are refused.",
    !status.policy_valid && "The policy file has a mistake, so the old policy is in force. The log says where.",
  );
  byId("empty").hidden = Boolean(totals.request || tools.length);
  byId("live").hidden = !byId("empty").hidden;

  const sick = tools.filter((tool) => tool.state !== "closed");
  const healthy = tools.length ? "All tools are healthy" : "No tool has been called yet";
  const headline = sick.length === 1 ? `${sick[0].tool} is failing` : sick.length ? `${sick.length} tools are failing` : healthy;
  setText("headline", headline, sick.length ? "bad" : "");
  byId("totals").replaceChildren(...[
    ["Requests", sum(totals, "request")],
    [shadow ? "Would be repaired" : "Repairs", sum(totals, "repair", "lift")],
    [shadow ? "Would be asked again" : "Re-prompts", sum(totals, "reprompt")],
    [shadow ? "Would be replayed" : "Replays", sum(totals, "replay")],
    [shadow ? "Would be cut (chars)" : "Characters cut", sum(totals, "cut")],
  ].map(([name, count]) => make("div", "", make("dt", "", name), make("dd", "", compact(count)))));
  byId("tools").replaceChildren(...tools.map((tool) => toolRow(tool, now)));
  const recent = status.recent.slice(0, RECENT_SHOWN).map(recentRow);
  byId("recent").replaceChildren(...(recent.length ? recent : [make("p", "quiet", "Nothing has needed mending.")]));
}

async function refresh() {
  try {
    show(await (await fetch("status", { signal: AbortSignal.timeout(5000) })).json());
  } catch {
    setText("mode", "Not reachable", "pill bad");
    warn("The proxy is not answering. What is below may be out of date.");
  }
  setTimeout(refresh, 1000);
}
refresh();
