// A job's history.

import { timeOfDay } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { note } from "./parts.js";
import { TONES } from "./states.js";
import { join, number, pairs, why } from "./words.js";

const EVENTS_PER_REQUEST = 1000;
const ROWS = 200;

/** Reads only the events that are new. A run of changed attributes becomes one entry. */
export async function follow(id, known = { after: 0, events: [], dropped: 0 }) {
  const page = await get(`v1/jobs/${id}/events`, { after: known.after, limit: EVENTS_PER_REQUEST });
  const events = [...known.events];
  for (const event of page.events) {
    const merges = event.kind === "attrs" && events.at(-1)?.kind === "attrs";
    events.push(merges ? { ...event, attrs: { ...events.pop().attrs, ...event.attrs } } : event);
  }
  const dropped = known.dropped + events.splice(0, events.length - ROWS).length;
  const timeline = { after: page.next, events, dropped };
  return page.events.length === EVENTS_PER_REQUEST ? follow(id, timeline) : timeline;
}

function entry(event) {
  const moved = event.kind === "state";
  const detail = event.attrs ? join(pairs(event.attrs), " ") : why(event);
  return e(
    "li",
    { class: moved ? TONES[event.state] : "idle" },
    e("time", {}, timeOfDay(event.at)),
    e("div", {}, e("b", {}, moved ? event.state : event.kind), detail && e("span", {}, detail)),
  );
}

export const view = (id, { events, dropped }) => [
  dropped && note(`${number(dropped)} earlier entries are left to jobd history ${id}`),
  e("ol", {}, events.map(entry)),
];
