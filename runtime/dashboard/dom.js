// Builds elements, and updates them without disturbing the person who is using them.

const LONGEST_TEXT = 20_000;

const byId = (id) => document.getElementById(id);

/** `el("a.big", {href}, ...children)`. A string child is always text; a falsy one is left out. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(options)) {
    if (typeof value === "function") node[name] = value;
    else if (name === "style") node.style.cssText = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) {
    if (child) node.append(child instanceof Node ? child : harmless(child));
  }
  return node;
}

function badge(status, label = words(status)) {
  return el(`span.badge.${toneOf(status)}`, label);
}

function taskLink(id, ...children) {
  return el("a", { href: `#/tasks/${encodeURIComponent(id)}` }, children.length ? children : id);
}

/** Any value as text. A long one is cut, and can be saved whole. */
function excerpt(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const save = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    el("a", { href, download: "heeler.txt" }).click();
    URL.revokeObjectURL(href);
  };
  const all = `Save all ${count(text.length, "character")}`;
  const button = text.length > LONGEST_TEXT && el("button", { onclick: save }, all);
  return [el("pre", brief(text, LONGEST_TEXT)), button];
}

function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value != null && value !== "");
  const show = (value) => (value instanceof Node ? value : excerpt(value));
  return el(
    "dl",
    known.map(([name, value]) => [el("dt", name), el("dd", show(value))]),
  );
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

/** Gives `parent` these children. Elements stay where they can, and so do focus and selection. */
function patch(parent, ...children) {
  const wanted = [...el("div", ...children).childNodes];
  wanted.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (old) morph(old, fresh);
    else parent.append(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** New text for nodes that are selected, which they get when the selection moves on. */
const owedTexts = new Map();
document.addEventListener("selectionchange", () => {
  for (const [old, fresh] of [...owedTexts]) morph(old, fresh);
});

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    owedTexts.delete(old);
    if (old.data === fresh.data) return;
    if (isSelected(old)) owedTexts.set(old, fresh);
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patch(old, [...fresh.childNodes]);
}

/** A list whose rows neither come, go nor move while the pointer is over it. */
class SteadyList {
  #rows = new Map();
  #latest = new Map();
  #held = false;

  constructor(node) {
    this.node = node;
    node.onpointerenter = () => (this.#held = true);
    node.onpointerleave = () => {
      this.#held = false;
      this.#arrange();
    };
  }

  /** `entries` are pairs of a key and its row. A change that the person `asked` for is not held. */
  show(entries, { asked = false } = {}) {
    this.#latest = new Map(entries);
    for (const [key, row] of this.#rows) {
      if (this.#latest.has(key)) morph(row, this.#latest.get(key));
      else row.classList.add("gone");
    }
    this.#arrange(asked);
  }

  clear() {
    this.#rows.clear();
    this.#latest.clear();
    this.node.replaceChildren();
  }

  #arrange(asked = false) {
    const held = this.#held && !asked && this.#rows.size > 0;
    const behind = held && [...this.#latest.keys()].some((key) => !this.#rows.has(key));
    this.node.classList.toggle("behind", behind);
    if (held) return;
    for (const [key, row] of this.#rows) {
      if (this.#latest.has(key) || isSelected(row) || row.querySelector(":focus-visible")) continue;
      row.remove();
      this.#rows.delete(key);
    }
    let next = this.node.firstChild;
    for (const [key, fresh] of this.#latest) {
      if (!this.#rows.has(key)) this.#rows.set(key, fresh);
      const row = this.#rows.get(key);
      while (next !== row && next?.classList.contains("gone")) next = next.nextSibling;
      if (row === next) next = row.nextSibling;
      else this.node.insertBefore(row, next);
    }
  }
}
