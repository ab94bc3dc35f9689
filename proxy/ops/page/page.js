// Polls the ops port, and hands what it says to each part of the page.
import { byId, clock, get, holdsSelection, make, overwrite, update } from "./dom.js";
import { showEvents, useLedger } from "./events.js";
import { announce, duration, showHealth } from "./health.js";
import { showLocks } from "./locks.js";
import { hasTraffic, showSummary } from "./summary.js";

const MODES = { enforce: ["Enforcing", "good"], shadow: ["Shadow mode: model traffic is unchanged", "warn"] };
const SEND_TOKEN = 'export OPENAI_CUSTOM_HEADERS="x-toolmend-token: $TOOLMEND_TOKEN"';
const REDRAFT_AFTER = 30; // seconds
let lastHeard, draftedAt = 0;

function showMode(text, tone) {
  overwrite("mode", text);
  byId("mode").className = `pill ${tone}`;
}

async function showDraft() {
  try {
    overwrite("draft", await (await get("suggest")).text());
    overwrite("drafted", `Drafted at ${clock(Date.now() / 1000)}`);
  } catch (error) {
    overwrite("drafted", `No new draft could be fetched (${error.message}).`);
  }
}

function show(status) {
  const traffic = status.tools.length || status.upstreams.some((one) => one.requests) || Object.values(status.summary).some(hasTraffic);
  lastHeard = status.now;
  showMode(...MODES[status.mode]);
  update("about", `v${status.version} · ${status.store.kind} store · up ${duration(status.now - status.started)}`);
  update("export", `export OPENAI_BASE_URL=${status.base_url}`, status.wants_token && `\n${SEND_TOKEN}`);
  byId("token").hidden = !status.wants_token;
  update("tool-names", ...status.tools.map(({ tool }) => make("option", { value: tool })));
  byId("empty").hidden = Boolean(traffic || status.locks.length);
  byId("work").hidden = byId("advice").hidden = !traffic;
  byId("health").hidden = false;
  showHealth(status, !traffic);
  showLocks(status);
  useLedger(status.ledger);
  showSummary(status);
  const isBeingRead = byId("draft").matches(":hover") || holdsSelection(byId("draft"));
  if (traffic && !isBeingRead && status.now - draftedAt > REDRAFT_AFTER) {
    draftedAt = status.now;
    showDraft();
  }
}

// What was done stays true, and stays up. Health does not.
function showSilence(error) {
  const refused = error.cause === 401;
  const since = lastHeard ? ` The last answer was at ${clock(lastHeard)}, and what is below is from then.` : "";
  showMode(refused ? "Not signed in" : "Not reachable", "bad");
  announce(refused ? "The proxy wants its token: reload the page" : "The proxy is not answering", "bad");
  overwrite("about");
  overwrite("warnings", make("p", { class: "card warn" }, `Nothing is known of the tools or the upstream now.${since}`));
  overwrite("tools");
  overwrite("upstreams");
  overwrite("next-step");
  byId("health").hidden = byId("empty").hidden = byId("locks-part").hidden = true;
}

async function poll() {
  try {
    show(await (await get("status")).json());
    await showEvents();
  } catch (error) {
    showSilence(error);
  }
  setTimeout(poll, 1000);
}

byId("redraft").onclick = showDraft;
document.onselectionchange = () => {
  byId("held").hidden = !["warnings", "upstreams", "tools", "summary", "events"].map(byId).some(holdsSelection);
};
poll();
