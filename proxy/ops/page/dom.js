// Builds and updates the page. Whatever the proxy sends goes in as text nodes, never as markup.
export const byId = (id) => document.getElementById(id);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const number = new Intl.NumberFormat("en").format;

// For a sentence. Lists show whole names, since two may differ anywhere.
export function short(name) {
  const letters = [...name];
  return letters.length > 40 ? `${letters.slice(0, 20).join("")}…${letters.slice(-19).join("")}` : name;
}

export function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export function holdsSelection(region) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(region);
}

// Gives a region these children, unless the reader has selected text in it.
export function update(id, ...children) {
  if (!holdsSelection(byId(id))) overwrite(id, ...children);
}

// The same, for what must never be out of date.
export function overwrite(id, ...children) {
  patchChildren(byId(id), make("div", {}, ...children));
}

// A node that is already right is left alone, so it keeps its focus. Rows are matched by `data-key`, the rest by place.
function patchChildren(parent, wanted) {
  const keyOf = (node, place) => `${node.nodeName} ${node.dataset?.key ?? place}`;
  const present = new Map([...parent.childNodes].map((node, place) => [keyOf(node, place), node]));
  const children = [...wanted.childNodes].map((node, place) => patch(present.get(keyOf(node, place)), node));
  const kept = new Set(children);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, wanted) {
  if (!node) return wanted;
  if (node.isEqualNode(wanted)) return node;
  if (node instanceof Text) {
    node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, wanted);
  return node;
}

// Paths are relative, so that the page works under a prefix and the browser sends its credentials.
export async function get(path) {
  const address = new URL(path, location.href); // fetch refuses a base that holds a password
  const response = await fetch(Object.assign(address, { username: "", password: "" }), { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`status ${response.status}`, { cause: response.status });
  return response;
}
