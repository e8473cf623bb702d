// A new report starts in the time zone of the person who makes it.

const field = document.querySelector("[data-own-zone] input");
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

if (field && [...field.list.options].some((option) => option.value === zone)) {
  field.value = zone;
  addEventListener("load", () => field.dispatchEvent(new Event("input", { bubbles: true })));
}
