// Small things that the live page's sections share.
import { element } from "../parts/dom.js";

const WHOLE = [0, 0, 1, 1];

/** Lay an element over its parent at [left, top, right, bottom], in fractions. Null is the whole picture. */
export function placeBox(outline, box) {
  const [left, top, right, bottom] = box ?? WHOLE;
  outline.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
}

export function plainButton(text, name, onclick) {
  return element("button", { type: "button", className: "plain", ariaLabel: name, onclick }, text);
}

/** Change the text only if it differs, so that a screen reader or a selection is not disturbed. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Give `list` one child for each item, by `key`. Those that stay are not made again, so they keep the focus. */
export function showItems(list, items, key, make, update = () => {}) {
  const existing = new Map([...list.children].map((child) => [child.dataset.key, child]));
  const wanted = new Set(items.map((item) => `${key(item)}`));
  for (const [name, child] of existing) if (!wanted.has(name)) child.remove();
  items.forEach((item, place) => {
    const child = existing.get(`${key(item)}`) ?? make(item);
    child.dataset.key = key(item);
    if (list.children[place] !== child) list.insertBefore(child, list.children[place] ?? null);
    update(child, item);
  });
}

export function timeOf(at) {
  const time = new Date(at);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString();
}

/** Classes as one line of text. */
export function writeClasses(descriptions) {
  return Object.keys(descriptions).map(withoutCommas).join(", ");
}

/** From that line to labels with their descriptions. A label that is among the `known` keeps its own. */
export function readClasses(text, known) {
  const entries = Object.entries(known);
  const names = text.split(/[,，]/).map((name) => name.trim()).filter(Boolean);
  return Object.fromEntries(names.map((name) => entries.find(([label]) => withoutCommas(label) === name) ?? [name, [name]]));
}

function withoutCommas(label) {
  return label.replace(/\s*[,，]\s*/g, " ").trim();
}
