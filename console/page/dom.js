// Making and updating elements. Strings only ever become text nodes, so a label cannot be markup.

/**
 * An element such as `div.tile.large`, with children that are elements or text.
 * @returns {any}
 */
export function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/** Sets attributes, and removes those that are null. Those that are right already cost no layout. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
  return element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Shows a condition, such as "Stalled", in a `.badge`. */
export function setBadge(element, { word, level }) {
  setText(element, word);
  setAttributes(element, { "data-level": level });
}

export function button(text, onclick) {
  return Object.assign(el("button", text), { onclick });
}

export function searchBox(placeholder, oninput) {
  const input = Object.assign(el("input"), { type: "search", placeholder, oninput, spellcheck: false });
  return setAttributes(input, { "aria-label": placeholder });
}

/** A test of whether a list of texts has every word of a search. */
export function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (texts) => words.every((word) => texts.some((text) => text?.toLowerCase().includes(word)));
}

/** What a view shows in place of its content: why there is none, and what to do about it. */
export class EmptyState {
  parts = [el("h2"), el("p"), el("pre")];
  element = el("div.empty", ...this.parts);

  /** Takes a heading, a remedy and perhaps commands; or null, which hides it. */
  show(texts) {
    this.element.hidden = !texts;
    this.parts.forEach((part, nth) => setText(part, texts?.[nth] ?? ""));
  }
}

/**
 * Keeps one part for each item among the children of an element, so that focus, clicks and
 * pictures survive an update. A part has an `element`, `update(item)` and perhaps `remove()`.
 */
export class KeyedList {
  parts = new Map();

  constructor(element, create) {
    this.element = element;
    this.create = create;
  }

  /** Each item has a `key`. */
  update(items) {
    const wanted = new Map(items.map((item) => [item.key, item]));
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    for (const [key, part] of this.parts) {
      if (wanted.has(key)) continue;
      part.element.remove();
      part.remove?.();
      this.parts.delete(key);
    }
    let next = this.element.firstChild;
    for (const [key, item] of wanted) {
      if (!this.parts.has(key)) this.parts.set(key, this.create(item));
      const part = this.parts.get(key);
      part.update(item);
      if (part.element === next) next = next.nextSibling;
      else this.element.insertBefore(part.element, next);
    }
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  }
}
