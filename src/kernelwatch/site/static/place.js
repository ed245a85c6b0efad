// Keeps the reader's place: the scroll position, the focus and what is unfolded.
"use strict";

/** By entry of the browser's history, which holds the key. */
const places = new Map();
let shown = null;
let revealed = null;

history.scrollRestoration = "manual";

const isPhone = () => matchMedia("(max-width: 44rem)").matches;

function currentPlace() {
  const folds = [...document.querySelectorAll("main details[id]")];
  return { scroll: scrollY, folds: Object.fromEntries(folds.map(({ id, open }) => [id, open])) };
}

/** Has the next drawing bring an element into view, and give it or another the focus. */
function reveal(id, focus = id) {
  revealed = { id, focus };
}

function showRevealed() {
  document.getElementById(revealed.id)?.scrollIntoView({ block: "nearest" });
  document.getElementById(revealed.focus)?.focus({ preventScroll: true });
  revealed = null;
}

/** Follows each drawing. Back returns to the place that was left, and another page starts anew. */
function takePlace(page, focused) {
  const key = history.state?.key ?? Math.random();
  const isAnotherPage = shown !== null && shown.page !== page;
  const place =
    places.get(key) ?? history.state?.place ?? (!isAnotherPage && places.get(shown?.key));
  history.replaceState({ key }, "");
  shown = { key, page };
  for (const [id, open] of Object.entries(place?.folds ?? {}))
    document.getElementById(id)?.toggleAttribute("open", open);
  document.getElementById(isAnotherPage ? "title" : focused)?.focus({ preventScroll: true });
  scrollTo(0, place?.scroll ?? 0);
  if (revealed) showRevealed();
}

/** Comes just before the page's content is replaced. */
function leavePlace() {
  if (shown) places.set(shown.key, currentPlace());
}

// For a reload, and for the way back from another site.
const storePlace = () => history.replaceState({ ...history.state, place: currentPlace() }, "");
addEventListener("beforeunload", storePlace);

addEventListener("click", (event) => {
  const link = event.target.closest?.("a[data-reveal]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  reveal(link.dataset.reveal);
  if (link.hash === location.hash) showRevealed();
});
