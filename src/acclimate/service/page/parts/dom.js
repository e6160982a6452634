// Small things that every page needs. Text is only ever added as text, never as markup.

/** element("button", { className: "plain" }, "Skip"). A name with a hyphen is set as an attribute. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) made.setAttribute(name, value);
    else made[name] = value;
  }
  made.append(...children.filter(Boolean));
  return made;
}

/** The page's elements by id. */
export function byId() {
  return Object.fromEntries([...document.querySelectorAll("[id]")].map((found) => [found.id, found]));
}

export function saveFile(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function isTyping(event) {
  return event.target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
}

export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** counted(1200, "picture") is "1,200 pictures". */
export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}
