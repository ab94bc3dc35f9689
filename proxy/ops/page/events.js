// Single interventions, newest first. The list stands still while someone is reading it.
import { byId, clock, get, holdsSelection, make, overwrite, sentence } from "./dom.js";

const STEP = 50;
const list = byId("events"), filter = byId("filter");
const actions = new Set();
let limit = STEP, newest, asked = 0, unserved = false;

const isBeingRead = () =>
  byId("pause").checked || list.scrollTop > 0 || list.matches(":hover, :focus-visible, :has(:focus-visible)") || holdsSelection(list);

// A link, since Chromium lets no selection start in a button.
const filterLink = (field, value) =>
  value && make("a", { href: "#filter", draggable: "false", "data-field": field, title: "Show only these" }, value);

function row(event) {
  const when = new Date(event.time * 1000);
  return make(
    "li", { "data-key": event.id },
    make("time", { datetime: when.toISOString(), title: when.toLocaleString() }, clock(event.time)),
    make("span", { class: "name" }, filterLink("request_id", event.request_id)),
    make("span", { class: "name" }, filterLink("tool", event.tool)),
    make(
      "span", {},
      event.shadow && make("span", { class: "pill plain" }, "Shadow"),
      sentence(event.text), " ",
      event.detail && make("code", {}, event.detail), " ",
      make("span", { class: "quiet" }, filterLink("action", event.action), `:${event.rule}`),
    ),
  );
}

// `wanted` is true when the reader asked for the change, which then isn't held back.
export async function showEvents(wanted = false) {
  unserved ||= wanted;
  const turn = ++asked;
  const fields = [...new FormData(filter)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  const events = await (await get(`events?${new URLSearchParams([...fields, ["limit", limit + 1]])}`)).json();
  if (turn !== asked) return;
  const held = !unserved && newest !== undefined && isBeingRead();
  unserved = false;
  byId("newer").hidden = !held || events[0]?.id === newest;
  if (held) return;
  newest = events[0]?.id;
  const shown = events.slice(0, limit);
  const none = fields.length ? "No intervention that is still kept matches." : "No intervention so far.";
  overwrite("events", ...shown.map(row));
  overwrite("events-note", shown.length ? "Newest first. The list stands still while you point at it or scroll." : none);
  byId("older").hidden = events.length <= limit;
  for (const event of shown) actions.add(event.action);
  overwrite("action-names", ...[...actions].sort().map((value) => make("option", { value })));
}

// If this fails, so does the next poll, which says why.
const showNow = () => showEvents(true).catch(() => {});

function fromTheTop() {
  limit = STEP;
  list.scrollTop = 0;
  showNow();
}

filter.oninput = (event) => event.target.name && fromTheTop();
filter.onsubmit = (event) => event.preventDefault();
byId("newer").onclick = fromTheTop;
byId("older").onclick = () => {
  limit *= 2;
  showNow();
};
list.onclick = (event) => {
  const { field } = event.target.dataset;
  if (!field) return;
  event.preventDefault();
  if (holdsSelection(event.target)) return;
  filter.elements[field].value = event.target.textContent;
  fromTheTop();
};
