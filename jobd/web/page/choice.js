// What the reader has chosen. It lives in the address's hash, so that it can be bookmarked.

import { element as e } from "./dom.js";
import { STATES } from "./states.js";

const NUMBER = /^\d{1,16}$/;
const ANYTHING = /\S/;
// These narrow every part of the page.
const SCOPE = { search: ANYTHING, batch: NUMBER, workers: ANYTHING };
// These narrow only the list of jobs.
const LIST = { state: new RegExp(`^(${STATES.join("|")})$`), cause: ANYTHING, ids: /^[\d,-]+$/ };
const PAGES = Object.fromEntries(
  ["", "live-", "over-"].flatMap((list) => [
    [`${list}after`, NUMBER],
    [`${list}before`, NUMBER],
  ]),
);
const FORMS = { ...SCOPE, ...LIST, ...PAGES, period: NUMBER, job: NUMBER };

export function choice() {
  const hash = [...new URLSearchParams(location.hash.slice(1))];
  const fits = ([name, value]) => Object.hasOwn(FORMS, name) && FORMS[name].test(value);
  return Object.fromEntries(hash.filter(fits));
}

export function address(chosen) {
  const hash = new URLSearchParams(Object.entries(chosen).filter(([, value]) => value));
  return `#${hash.toString() || "all"}`; // A bare # would scroll to the top.
}

/** `key` says what the link stands for, so that an update never turns it into another one. */
export const link = (key, chosen, attributes, ...children) =>
  e("a", { "data-key": key, href: address(chosen), ...attributes }, children);

const without = (chosen, forms) =>
  Object.fromEntries(Object.entries(chosen).filter(([name]) => !(name in forms)));

/** The choice with another scope or filter, and so back on the first pages. */
export const narrow = (chosen, changes) => ({ ...without(chosen, PAGES), ...changes });

/** The choice with another list of jobs in the same scope. */
export const listing = (chosen, list) => narrow(without(chosen, LIST), list);

/** The scope, as the daemon takes it. */
export const scope = ({ search, batch, workers }) => ({
  search,
  batch,
  label: workers && `jobd.worker=${workers}`,
});
