// Asks the daemon, shows the answer, and asks again. What is chosen lives in the address's hash.

import { show } from "./dom.js";
import * as views from "./views.js";

const ROWS = 50;
const CANCEL_ROWS = 8;
const EVENTS_PER_REQUEST = 1000;
const TIMELINE_ROWS = 200;
const PAUSE_MS = 1000;
const PATIENCE_MS = 15000;
// The overview fills its rows from each of these in turn.
const UNFINISHED = [
  ["running", "suspended", "vacating", "finishing"],
  ["blocked", "abandoned"],
  ["queued", "submitting"],
  ["waiting", "held"],
];

class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

async function get(route, query = {}) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`v1/${route}?${new URLSearchParams(query)}`, { signal });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

function choice() {
  const hash = new URLSearchParams(location.hash.slice(1));
  const number = (name) => hash.get(name)?.match(/^\d{1,15}$/)?.[0];
  const state = views.STATES.find((each) => each === hash.get("state"));
  return { state, after: number("after"), job: number("job") };
}

function totals(backends) {
  const total = (state) => backends.reduce((sum, each) => sum + (each.jobs[state] ?? 0), 0);
  return Object.fromEntries(views.STATES.map((state) => [state, total(state)]));
}

/** One row more than is shown, which tells whether there are more. */
async function jobsIn(groups, counts, rows, after = 0) {
  const jobs = new Map(); // A job can move from one group to the next between two requests.
  for (const states of groups) {
    // Finding that there is none is the daemon's slowest search.
    if (jobs.size > rows || !states.some((state) => counts[state])) continue;
    const page = await get("jobs", { state: states, after, limit: rows + 1 - jobs.size });
    for (const job of page.jobs) jobs.set(job.id, job);
  }
  return { jobs: [...jobs.values()].slice(0, rows), more: jobs.size > rows };
}

let timeline = null;

/** Reads only the events that are new. A run of changed attributes becomes one entry. */
async function follow(id) {
  if (timeline?.id !== id) timeline = { id, after: 0, events: [], dropped: 0 };
  const { events, after } = timeline;
  const page = await get(`jobs/${id}/events`, { after, limit: EVENTS_PER_REQUEST });
  for (const event of page.events) {
    const merges = event.kind === "attrs" && events.at(-1)?.kind === "attrs";
    events.push(merges ? { ...event, attrs: { ...events.pop().attrs, ...event.attrs } } : event);
  }
  timeline.dropped += events.splice(0, events.length - TIMELINE_ROWS).length;
  timeline.after = page.next;
  timeline.behind = page.events.length === EVENTS_PER_REQUEST;
}

async function jobPanel(chosen) {
  if (!chosen.job) {
    timeline = null;
    return null;
  }
  try {
    const job = await get(`jobs/${chosen.job}`);
    await follow(job.id);
    return views.job(job, timeline, chosen);
  } catch (error) {
    if (!["not-found", "forbidden", "expired"].includes(error.code)) throw error;
    timeline = null;
    return views.missingJob(error.message, chosen);
  }
}

async function refresh(chosen) {
  const status = await get("status");
  const counts = totals(status.backends);
  const cancels = await jobsIn([["cancelling"]], counts, CANCEL_ROWS);
  const groups = chosen.state ? [[chosen.state]] : UNFINISHED;
  const listed = await jobsIn(groups, counts, ROWS, chosen.after);
  const panel = await jobPanel(chosen);
  show("summary", views.summary(counts));
  show("alerts", status.problems.map(views.alert));
  show("counts", views.counts(counts, chosen));
  show("cancels", chosen.state !== "cancelling" && views.cancels(cancels, chosen));
  show("jobs", views.jobs(listed, chosen));
  show("job", panel);
  show("backends", views.backends(status.backends));
}

function explain(error) {
  if (error.code === "unreachable") return `The daemon is away: ${error.message}.`;
  if (error instanceof Refusal) return `Cannot update: ${error.message}.`;
  return "jobd web does not answer. If it was restarted, open the new address that it printed.";
}

let wake = () => {};
addEventListener("hashchange", () => {
  scrollTo(0, 0); // A job's timeline opens at the top.
  wake();
});

let updated = null;
for (;;) {
  const began = Date.now();
  const changed = new Promise((resolve) => (wake = resolve));
  try {
    await refresh(choice());
    updated = new Date();
    document.body.className = "live";
    show("pulse", `live ${views.clock(updated)}`);
  } catch (error) {
    timeline = null; // The next daemon may have another history.
    document.body.className = "stale";
    show("alerts", views.alert(`${explain(error)} Still trying.`));
    show("pulse", updated ? `last updated ${views.clock(updated)}` : "not connected");
  }
  // A daemon that is slow to answer is busy with jobs, so it is asked less often.
  const pause = timeline?.behind ? 0 : Math.min(PAUSE_MS + 4 * (Date.now() - began), 5 * PAUSE_MS);
  await Promise.race([changed, new Promise((resolve) => setTimeout(resolve, pause))]);
}
