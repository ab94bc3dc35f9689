// The store's open locks. Their arguments are content, so only the command that each row shows can name the order.

import { byId, make, number, overwrite, sentence, update } from "./dom.js";

const OUTCOMES = {
  unknown: ["Unknown", "bad", "of unknown outcome"],
  unseen: ["No result", "plain", "with no result yet"],
  refused: ["Refused", "plain", "refused"],
  succeeded: ["Succeeded", "good", "succeeded"],
};
const LOCKS_SHOWN = 3;
let allLocks = false;

export const lockCommand = (id, { flags }) => flags !== null && `toolmend locks ${id} ${flags}`;

// The listed locks may be only some of those whose outcome is unknown.
export const locksInDoubt = ({ locks, ledger }) =>
  (ledger.counts.unknown ?? 0) + locks.filter((one) => one.in_doubt && one.outcome !== "unknown").length;

function row(lock, ledger) {
  const [label, tone] = OUTCOMES[lock.outcome], command = lockCommand(lock.id, ledger), when = new Date(lock.at * 1000);
  return make(
    "li", { "data-key": lock.id },
    make("span", { class: `pill ${lock.in_doubt ? "bad" : tone}` }, label),
    make("span", { class: "name" }, lock.tool),
    make("time", { datetime: when.toISOString() }, when.toLocaleString([], { hourCycle: "h23", timeZoneName: "short" })),
    make("span", { class: "quiet" }, `request ${lock.request_id}`),
    command && make("code", {}, command),
  );
}

export function showLocks(status) {
  const { locks, ledger } = status, sorted = locks.toSorted((one, other) => other.in_doubt - one.in_doubt);
  const counts = Object.entries(OUTCOMES).filter(([outcome]) => ledger.counts[outcome]);
  const sums = counts.map(([outcome, [, , words]]) => `${number(ledger.counts[outcome])} ${words}`).join(", ");
  const advice = ledger.flags === null
    ? "They are in the proxy's memory, and only a restart frees them."
    : "Run a lock's command where the proxy runs. It names the write, and says how to free it if that is safe.";
  byId("locks-part").hidden = !locks.length;
  update("lock-sums", `${sentence(sums)}. ${advice}`);
  // A released lock must leave the list even if its command is still selected.
  overwrite("locks", ...(allLocks ? sorted : sorted.slice(0, LOCKS_SHOWN)).map((lock) => row(lock, ledger)));
  byId("all-locks").hidden = locks.length <= LOCKS_SHOWN;
  overwrite("all-locks", allLocks ? `Show the first ${LOCKS_SHOWN}` : `Show the latest ${number(locks.length)}`);
  byId("all-locks").onclick = () => {
    allLocks = !allLocks;
    showLocks(status);
  };
}
