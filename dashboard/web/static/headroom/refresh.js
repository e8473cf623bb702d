// Reloads the page's content every [data-refresh] seconds, unless somebody is in the middle of using it.
// A live page has [data-shown], and in between asks for its content only if that would differ.

const LIVE_SECONDS = 1;
let reloaded = Date.now();
let askedAt; // The address of the latest reload.
let typed = []; // The boxes of the outgoing page whose text the server does not know.

const textBoxes = () => [...document.querySelectorAll("#page input[type=search]")];

const address = () => location.pathname + location.search; // Given a #fragment, htmx would scroll back to it.

const inUse = () =>
  document.hidden ||
  !getSelection().isCollapsed ||
  document.querySelector("#page :is(:focus-visible, details[open], .u-over:hover)");

function schedule() {
  const { refresh: seconds, shown } = document.querySelector("#page").dataset;
  if (seconds) setTimeout(refresh, (shown ? LIVE_SECONDS : seconds) * 1000);
}

async function reload() {
  const tables = () => [...document.querySelectorAll("#page .scroll")];
  const scrolled = tables().map((each) => [each.scrollLeft, each.scrollTop]);
  const { refresh: seconds, shown } = document.querySelector("#page").dataset;
  const headers = shown && Date.now() - reloaded < seconds * 1000 ? { "Headroom-Shown": shown } : {};
  askedAt = address();
  await htmx.ajax("GET", askedAt, { headers, target: "#page", select: "#page", swap: "outerHTML" });
  tables().forEach((each, place) => each.scrollTo(...(scrolled[place] ?? [0, 0])));
}

// Somebody may have begun to use the page, or have filtered it, since the request was sent.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target.id !== "page") return;
  if (detail.isError) showState("is-stale", "Could not refresh", `The server answered ${detail.xhr.status}.`);
  if (!detail.shouldSwap) return;
  detail.shouldSwap = !inUse() && askedAt === address();
  if (!detail.shouldSwap) return;
  reloaded = Date.now();
  typed = textBoxes().filter((each) => each.value !== each.defaultValue);
});

document.addEventListener("htmx:afterSwap", () => {
  for (const { name, value } of typed.splice(0)) {
    const box = textBoxes().find((each) => each.name === name);
    if (box) box.value = value;
  }
});

// The header would otherwise go on saying "Live", with an age that stands still.
function showState(name, text, reason) {
  const label = document.querySelector(".freshness");
  if (label) Object.assign(label, { className: `freshness ${name}`, textContent: ` ${text}`, title: reason });
}

function showPause() {
  const { refresh: seconds, shown } = document.querySelector("#page").dataset;
  if (!shown || Date.now() - reloaded < seconds * 1000) return;
  showState("is-past", "Paused", "The page stands still while you are in a field, a selection or a panel.");
}

async function refresh() {
  try {
    if (inUse()) showPause();
    else await reload();
  } catch {
    showState("is-stale", "Could not refresh", "The server does not answer.");
  }
  schedule();
}

schedule();
