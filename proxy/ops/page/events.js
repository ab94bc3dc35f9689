// Single interventions, newest first. The list stands still while someone is reading it.
import { byId, clock, get, holdsSelection, make, number, overwrite, sentence } from "./dom.js";
import { lockCommand } from "./locks.js";

const STEP = 50;
const list = byId("events"), filter = byId("filter");
const actions = new Set();
let limit = STEP, newest, asked = 0, unserved = false, ledger;

export const useLedger = (known) => (ledger = known);

const isBeingRead = () =>
  byId("pause").checked || list.scrollTop > 0 || list.matches(":hover, :focus-visible, :has(:focus-visible)") || holdsSelection(list);

// A link, since Chromium lets no selection start in a button. The list is one tab stop, and arrow keys reach its links.
function filterLink(field, value) {
  const attributes = { href: "#filter", draggable: "false", tabindex: -1, "data-field": field, "data-value": value };
  return value && make("a", { ...attributes, title: `Show only ${value}` }, value);
}

// An event is history, so it offers no release. The command says whether its lock is still open.
function howToLookUp(id) {
  const command = ledger && lockCommand(id, ledger);
  return command && make("div", { class: "lock" }, make("code", {}, command));
}

function repeats({ count, first_time: first }) {
  const title = `First on ${new Date(first * 1000).toLocaleString()}. The time and the request id are the latest's.`;
  return count > 1 && make("span", { class: "pill plain repeats", title }, `${number(count)} times since ${clock(first)}`);
}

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
      !event.is_lock && event.detail && make("code", {}, event.detail), " ",
      make("span", { class: "quiet" }, filterLink("action", event.action), `:${event.rule}`), " ",
      repeats(event),
      event.advice && make("div", { class: "quiet" }, event.advice),
      event.is_lock && howToLookUp(event.detail),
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
  overwrite("events-note", shown.length ? "Newest first, with repeats folded. The list stands still while you point at it or scroll." : none);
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
list.onkeydown = (event) => {
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (!step || event.altKey || event.shiftKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const links = [...list.querySelectorAll("a")];
  links[links.indexOf(document.activeElement) + step]?.focus();
};
list.onclick = (event) => {
  const { field, value } = event.target.dataset;
  if (!field) return;
  event.preventDefault();
  if (holdsSelection(event.target)) return;
  filter.elements[field].value = value;
  fromTheTop();
};
