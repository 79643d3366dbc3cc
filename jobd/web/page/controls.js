// The keyboard and the search box, and where the focus and the scroll position go after a choice.

import { address, choice, narrow } from "./choice.js";

const TYPING_MS = 300;
const byId = (id) => document.getElementById(id);
const box = byId("search");
let typing = null;
let opener = null;

function search() {
  clearTimeout(typing);
  typing = null;
  const chosen = choice();
  if (box.value.trim() === (chosen.search ?? "")) return;
  const next = address(narrow(chosen, { search: box.value.trim() }));
  // Going back should leave the search, and not undo it a letter at a time.
  if (chosen.search) location.replace(next);
  else location.assign(next);
}

function press(event) {
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.key === "Escape" && choice().job) location.assign(address({ ...choice(), job: null }));
  else if (event.key === "Enter" && event.target === box) search();
  else if (event.key === "/" && event.target !== box) box.focus();
  else return;
  event.preventDefault();
}

function showSearch({ search: text = "" }) {
  if (!typing && box.value.trim() !== text) box.value = text;
}

/** `focused` had the focus when the choice was made. */
function direct(before, after, focused) {
  const changed = (...names) => names.some((name) => before[name] !== after[name]);
  const list = byId("jobs");
  if (after.job && changed("job")) {
    if (!byId("job").contains(focused) && focused.isConnected) opener = focused;
    byId("job").focus({ preventScroll: true });
    byId("job").scrollTo(0, 0);
  } else if (changed("job")) {
    const row = document.querySelector(`main [data-job="${before.job}"]`);
    const back = opener?.isConnected && opener !== document.body ? opener : row;
    (back ?? list).focus({ preventScroll: true });
    opener = null;
  } else if (changed("batch", "workers", "cause", "ids", "state")) {
    scrollTo(0, 0);
    if (!focused.isConnected) list.focus({ preventScroll: true });
  } else if (changed("after", "before") && list.getBoundingClientRect().top < 0) {
    list.scrollIntoView();
  }
}

/** Calls `draw` after each choice. */
export function listen(draw) {
  let chosen = choice();
  showSearch(chosen);
  addEventListener("keydown", press);
  box.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS);
  });
  addEventListener("hashchange", () => {
    const [before, focused] = [chosen, document.activeElement];
    chosen = choice();
    showSearch(chosen);
    draw();
    direct(before, chosen, focused);
  });
}
