// Keeps the page current by fetching it again, and says so when that fails.

const REFRESH_MS = 500;
/** A tab in the background still shows its title. */
const HIDDEN_REFRESH_MS = 3000;
const TIMEOUT_MS = 2000;
const OUT_OF_DATE = "Out of date";

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [shown, fresh] = [document.querySelector("main"), page.querySelector("main")];
  if (!response.ok || !shown || !fresh) throw new Error(`no page: ${response.status}`);
  update(shown, fresh);
  document.title = page.title;
}

/**
 * Changes only what differs, so that scroll positions, focus and selections survive.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @returns {void}
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || shown.tagName !== fresh.tagName) {
    return shown.replaceWith(fresh);
  }
  shown.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => shown.removeAttribute(name));
  [...fresh.attributes].forEach(({ name, value }) => shown.setAttribute(name, value));
  if (shown instanceof HTMLOListElement && fresh instanceof HTMLOListElement) return updateTimeline(shown, fresh);
  const [present, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => (index < present.length ? update(present[index], child) : shown.append(child)));
  present.slice(wanted.length).forEach((child) => child.remove());
}

/**
 * Each new event shifts the others, so entries are matched by their keys.
 * @param {HTMLOListElement} shown
 * @param {HTMLOListElement} fresh
 * @returns {void}
 */
function updateTimeline(shown, fresh) {
  /** @type {(entry: Element) => string | null} */
  const key = (entry) => entry.getAttribute("data-key");
  const entries = [...fresh.children];
  const keys = new Set(entries.map(key));
  [...shown.children].filter((entry) => !keys.has(key(entry))).forEach((entry) => entry.remove());
  entries.forEach((entry, index) => {
    const present = shown.children.item(index);
    if (present && key(present) === key(entry)) update(present, entry);
    else shown.insertBefore(entry, present);
  });
  [...shown.children].slice(entries.length).forEach((entry) => entry.remove());
}

/**
 * @param {Date} answeredAt
 * @returns {void}
 */
function markOutOfDate(answeredAt) {
  const since = `${answeredAt.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const seconds = Math.round((Date.now() - answeredAt.getTime()) / 1000);
  const banner = document.getElementById("stale");
  if (banner) banner.textContent = `${OUT_OF_DATE}: this proxy has not answered since ${since}, ${seconds} s ago.`;
  document.title = document.title.replace(/^[^·]*/, `${OUT_OF_DATE} `);
  for (const verdict of document.querySelectorAll(".verdict")) {
    verdict.className = "verdict pill plain";
    verdict.textContent = OUT_OF_DATE;
    if (verdict.nextElementSibling) verdict.nextElementSibling.textContent = `All below is as of ${since}.`;
  }
}

let answeredAt = new Date();
let askedAt = Date.now();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (document.hidden && Date.now() < askedAt + HIDDEN_REFRESH_MS) continue;
  askedAt = Date.now();
  const answered = await refresh().then(() => true, () => false);
  if (answered) answeredAt = new Date();
  else markOutOfDate(answeredAt);
  document.getElementById("stale")?.toggleAttribute("hidden", answered);
}

export {};
