// One row for each submission: those that are unfinished, and those that have ended.

import { link, listing, scope } from "./choice.js";
import { hourAndMinute, now } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { name } from "./jobs.js";
import { Pager } from "./pager.js";
import { heading, jobLink } from "./parts.js";
import { meter } from "./progress.js";
import { bar, ended, tally, total } from "./states.js";
import { clipped, duration, why } from "./words.js";

const LONGEST_IDS = 24;
const LISTS = {
  live: { title: "Unfinished submissions", rows: 10 },
  over: { title: "Ended submissions", rows: 5 },
};

const pagerOf = (kind) =>
  new Pager({ prefix: `${kind}-`, rows: LISTS[kind].rows, newestFirst: true });

export const question = (kind, chosen) => ({
  kind,
  which: scope(chosen),
  cursor: pagerOf(kind).cursor(chosen),
});

export async function ask({ kind, which, cursor }) {
  const query = { ...which, [kind]: true, forecast: true };
  const batches = async (place) => (await get("v1/batches", { ...query, ...place })).batches;
  return { kind, page: await pagerOf(kind).fetch(cursor, batches), at: now() };
}

function timeLeft({ seconds_left: seconds, first }, at) {
  if (seconds === null) return (!first.ended_at && why(first)) || "no estimate of the time left";
  // It is an estimate, so it does not pretend to know the seconds of a long wait.
  const unit = seconds < 120 ? 5 : 60;
  const left = duration(Math.max(1, Math.round(seconds / unit)) * unit);
  return [e("b", {}, `about ${left} left`), ` until ${hourAndMinute(at + 1000 * seconds)}`];
}

function row(batch, chosen, { kind, at }) {
  const { id, first, counts } = batch;
  const alone = total(counts) === 1;
  const title = alone
    ? jobLink(first.id, chosen, name(first))
    : link("jobs", listing(chosen, { batch: id }), {}, batch.name);
  const when =
    kind === "live" ? timeLeft(batch, at) : `submitted ${hourAndMinute(first.submitted_at)}`;
  return e(
    "article",
    { "data-key": id, class: "submission" },
    e("h3", {}, title, " ", e("small", {}, clipped(batch.ids, LONGEST_IDS))),
    e("p", { class: "when" }, when),
    (alone && kind === "live" && meter(first)) ||
      e("div", { class: "progress" }, bar(counts), e("span", {}, ended(counts))),
    tally(counts),
  );
}

export function view(answer, chosen) {
  const { kind, page } = answer;
  const rows = page.items.map((batch) => row(batch, chosen, answer));
  return rows.length > 0 && [heading(LISTS[kind].title, pagerOf(kind).links(page, chosen)), rows];
}
