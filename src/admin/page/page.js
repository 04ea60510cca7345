// Keeps the page current by fetching it again, and says so when that fails.

const REFRESH_MS = 500;
const TIMEOUT_MS = 3000;

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [shown, fresh] = [document.querySelector("main"), page.querySelector("main")];
  if (!response.ok || !shown || !fresh) throw new Error(`no page: ${response.status}`);
  // Someone who is copying an address would lose the selection.
  if (!getSelection()?.toString()) update(shown, fresh);
}

/**
 * Replaces only what differs, so that scroll positions, focus and tooltips survive.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const sameShell = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (sameShell && shown.childNodes.length === fresh.childNodes.length) {
    [...fresh.childNodes].forEach((child, index) => update(shown.childNodes[index], child));
  } else {
    shown.parentNode?.replaceChild(fresh, shown);
  }
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (document.hidden) continue;
  const answered = await refresh().then(() => true, () => false);
  document.getElementById("stale")?.toggleAttribute("hidden", answered);
}

export {};
