// Reloads the page's content every [data-refresh] seconds, unless somebody is in the middle of using it.
// A live page has [data-shown], and in between asks for its content only if that would differ.

const LIVE_SECONDS = 2;
let reloaded = Date.now();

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
  if (!headers["Headroom-Shown"]) reloaded = Date.now();
  await htmx.ajax("GET", location.href, { headers, target: "#page", select: "#page", swap: "outerHTML" });
  tables().forEach((each, place) => each.scrollTo(...(scrolled[place] ?? [0, 0])));
}

async function refresh() {
  try {
    if (!inUse()) await reload();
  } catch {
    document.querySelector(".freshness")?.classList.add("is-stale");
    document.querySelector(".freshness")?.replaceChildren("The server does not answer");
  }
  schedule();
}

schedule();
