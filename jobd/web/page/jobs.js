// The list of jobs, the unconfirmed cancels, and the counts that they have to agree with.

import { link, listing, scope } from "./choice.js";
import { now } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { Pager } from "./pager.js";
import { heading, jobLink, note } from "./parts.js";
import { meter, percentIn } from "./progress.js";
import { STATES, badge, total } from "./states.js";
import { clipped, duration, join, pairs, why } from "./words.js";

const pager = new Pager({ rows: 50 });
const CANCEL_ROWS = 8;
const LONGEST_ATTRS = 200;
// The overview fills its rows from each of these in turn.
const UNFINISHED = [
  ["running", "suspended", "vacating", "finishing"],
  ["blocked", "abandoned"],
  ["queued", "submitting"],
  ["waiting", "held"],
];

export function question(chosen, older) {
  const { state, cause, ids } = chosen;
  const overview = !Object.values({ ...scope(chosen), state, cause, ids }).some(Boolean);
  const list = overview ? null : { state, cause, ids };
  return { which: scope(chosen), list, cursor: pager.cursor(chosen), older };
}

export async function ask({ which, list, cursor, older }) {
  const counted = older ? await countAsOfOld() : await get("v1/counts", which);
  const jobs = async (query) => (await get("v1/jobs", { ...which, ...query })).jobs;
  const cancels = await firstOf([["cancelling"]], CANCEL_ROWS, counted.jobs, jobs);
  const page = list
    ? await pager.fetch(cursor, (place) => jobs({ ...list, ...place }))
    : await firstOf(UNFINISHED, pager.rows, counted.jobs, jobs);
  return { counts: counted.jobs, allUsers: counted.all_users, cancels, page, list };
}

/** An older daemon has only everyone's counts, for each backend. */
async function countAsOfOld() {
  const { backends } = await get("v1/status");
  const sum = (state) => backends.reduce((count, each) => count + total(each.jobs, [state]), 0);
  return { jobs: Object.fromEntries(STATES.map((state) => [state, sum(state)])), all_users: true };
}

async function firstOf(groups, rows, counts, jobs) {
  // A job that moves between two requests can be in both or in neither, so one is best.
  const asked = total(counts, groups.flat()) <= rows ? [groups.flat()] : groups;
  const found = new Map();
  for (const state of asked) {
    // Finding that there is none is the daemon's slowest search.
    if (found.size > rows || !total(counts, state)) continue;
    for (const job of await jobs({ state, limit: rows + 1 - found.size })) found.set(job.id, job);
  }
  const items = groups.flatMap((group) =>
    [...found.values()].filter((job) => group.includes(job.state)),
  );
  return { items: items.slice(0, rows), more: found.size > rows };
}

export function runTime(job) {
  const end = job.ended_at ? Date.parse(job.ended_at) : now();
  return job.started_at && duration((end - Date.parse(job.started_at)) / 1000);
}

/** The index is never broken over two lines, since it is what tells an array's jobs apart. */
export const name = (job) => [
  job.name,
  job.index !== null && e("span", { class: "index" }, `[${job.index}]`),
];

function otherAttrs({ attrs }) {
  const { progress, ...others } = attrs;
  return clipped(join(pairs(percentIn(progress) === null ? attrs : others), " "), LONGEST_ATTRS);
}

const COLUMNS = {
  id: (job) => `${job.id}`,
  name: (job, chosen) => jobLink(job.id, chosen, name(job)),
  state: (job) => badge(job.state),
  progress: meter,
  time: runTime,
  backend: (job) => job.backend,
  detail: (job) => why(job) || otherAttrs(job),
  reason: (job) => why(job) || "the backend has not answered yet",
};

function table(names, jobs, chosen) {
  const cell = (job, column) => e("td", { class: column }, COLUMNS[column](job, chosen));
  const row = (job) =>
    e(
      "tr",
      { "data-key": job.id, "aria-current": `${job.id}` === chosen.job },
      names.map((column) => cell(job, column)),
    );
  const head = e(
    "tr",
    {},
    names.map((column) => e("th", { class: column }, column)),
  );
  return e("table", {}, e("thead", {}, head), e("tbody", {}, jobs.map(row)));
}

export function cancels({ cancels: { items, more } }, chosen) {
  if (!items.length || chosen.state === "cancelling") return null;
  const all = more && link("all", listing(chosen, { state: "cancelling" }), {}, "see all");
  const rows = table(["id", "name", "backend", "reason"], items, chosen);
  return [heading("Unconfirmed cancels", all), rows];
}

export function view({ page, list }, chosen, older) {
  const drawn = page.items.some((job) => percentIn(job.attrs.progress) !== null);
  const names = ["id", "name", "state", drawn && "progress", "time", "backend", "detail"];
  return [
    heading(
      join([list ? list.state : "Unfinished", "jobs"], " "),
      list && pager.links(page, chosen, { backwards: !older }),
      page.more && e("span", {}, `the first ${page.items.length}; choose a count for the rest`),
    ),
    page.items.length ? table(names.filter(Boolean), page.items, chosen) : note("None."),
  ];
}
