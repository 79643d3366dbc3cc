// From the daemon's answers to elements. `chosen` is the state, page and job that the reader chose.

import { element as e } from "./dom.js";

// Each state's colour, in the order of a job's life.
const TONES = {
  held: "idle",
  waiting: "idle",
  submitting: "pending",
  queued: "pending",
  blocked: "warning",
  running: "active",
  suspended: "pending",
  vacating: "warning",
  finishing: "active",
  cancelling: "warning",
  succeeded: "good",
  failed: "bad",
  cancelled: "idle",
  abandoned: "warning",
};
export const STATES = Object.keys(TONES);
const FINAL = ["succeeded", "failed", "cancelled", "abandoned"];
const ALWAYS_COUNTED = ["waiting", "queued", "running", "succeeded", "failed"];
const NODES_SHOWN = 32;

const number = (count) => count.toLocaleString("en");
const sum = (counts) => counts.reduce((total, count) => total + count, 0);
const join = (parts, between) => parts.filter(Boolean).join(between);
const why = (item) => join([item.reason, item.message], ": ");
const pairs = (object) => Object.entries(object).map(([key, value]) => `${key}=${value}`);
const fullName = (job) => (job.index === null ? job.name : `${job.name}[${job.index}]`);
const badge = (state) => e("span", { class: `badge ${TONES[state]}` }, state);

export function clock(date) {
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : { month: "short", day: "numeric" };
  return date.toLocaleTimeString([], { ...day, hourCycle: "h23" });
}

function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  for (const [large, big, small, little] of [
    [86400, "d", 3600, "h"],
    [3600, "h", 60, "m"],
    [60, "m", 1, "s"],
  ]) {
    if (whole < large) continue;
    return `${Math.floor(whole / large)}${big} ${Math.floor((whole % large) / small)}${little}`;
  }
  return `${whole}s`;
}

function runTime(job) {
  const end = job.ended_at ? Date.parse(job.ended_at) : Date.now();
  return job.started_at && duration((end - Date.parse(job.started_at)) / 1000);
}

function link(choice, attributes, ...children) {
  const hash = new URLSearchParams(Object.entries(choice).filter(([, value]) => value));
  return e("a", { href: `#${hash}`, ...attributes }, children);
}

const heading = (title, ...links) => e("div", { class: "heading" }, e("h2", {}, title), links);

function progress(job) {
  const text = (job.attrs.progress ?? "").replace(/%$/, "").replace(",", ".");
  const value = text.trim() ? Number(text) : NaN;
  if (!(value >= 0 && value <= 100)) return null;
  const meter = e("progress", { max: 100, value, class: TONES[job.state] });
  return e("div", { class: "progress" }, meter, e("span", {}, `${Math.floor(value)}%`));
}

function bar(counts) {
  const total = sum(Object.values(counts));
  const order = [...FINAL, ...STATES.filter((state) => !FINAL.includes(state)).reverse()];
  let before = 0;
  const parts = order.filter((state) => counts[state]).map((state) => {
    const [x, width] = [before / total, counts[state] / total];
    before += counts[state];
    return e("rect", { x, width, height: 1, class: TONES[state] });
  });
  return e("svg", { class: "bar", viewBox: "0 0 1 1", preserveAspectRatio: "none" }, parts);
}

export const alert = (text) => e("p", {}, text);

export function summary(counts) {
  const total = sum(Object.values(counts));
  const ended = sum(FINAL.map((state) => counts[state]));
  return total > 0 && [e("span", {}, `${number(ended)} of ${number(total)} ended`), bar(counts)];
}

export function counts(totals, chosen) {
  const shown = (state) => totals[state] || ALWAYS_COUNTED.includes(state);
  return STATES.filter(shown).map((state) => {
    const current = state === chosen.state;
    return link(
      { state: !current && state, job: chosen.job },
      { class: totals[state] ? TONES[state] : "idle", "aria-current": current },
      e("strong", {}, number(totals[state])),
      state,
    );
  });
}

const COLUMNS = {
  id: (job, chosen) => link({ ...chosen, job: job.id }, {}, `${job.id}`),
  name: (job, chosen) => link({ ...chosen, job: job.id }, {}, fullName(job)),
  state: (job) => badge(job.state),
  progress,
  time: runTime,
  backend: (job) => job.backend,
  detail: (job) => why(job) || join(pairs(job.attrs).filter((p) => !/^progress=/.test(p)), " "),
  reason: (job) => why(job) || "the backend has not answered yet",
};

function table(names, jobs, chosen) {
  const cell = (job, name) => e("td", { class: name }, COLUMNS[name](job, chosen));
  const row = (job) =>
    e("tr", { "aria-current": `${job.id}` === chosen.job }, names.map((name) => cell(job, name)));
  const head = e("tr", {}, names.map((name) => e("th", { class: name }, name)));
  return e("table", {}, e("thead", {}, head), e("tbody", {}, jobs.map(row)));
}

export function cancels({ jobs, more }, chosen) {
  const all = more && link({ state: "cancelling", job: chosen.job }, {}, "see all");
  const rows = table(["id", "name", "backend", "reason"], jobs, chosen);
  return jobs.length > 0 && [heading("Unconfirmed cancels", all), rows];
}

export function jobs({ jobs, more }, chosen) {
  const { state, after, job } = chosen;
  const names = ["id", "name", "state", "progress", "time", "backend", "detail"];
  return [
    heading(
      `${state ?? "Unfinished"} jobs`,
      state && link({ job }, {}, "overview"),
      after && link({ state, job }, {}, "first"),
      more && state && link({ state, job, after: jobs.at(-1).id }, {}, "next"),
      more && !state && e("span", {}, `the first ${jobs.length}; choose a count for the rest`),
    ),
    jobs.length ? table(names, jobs, chosen) : e("p", { class: "quiet" }, "None."),
  ];
}

function restraints({ starts, intake, suspended }) {
  const on = (queues) => (queues.includes("*") ? "" : ` on ${queues.join(", ")}`);
  return [
    suspended && "suspended",
    starts.length && `starts nothing${on(starts)}`,
    intake.length && `accepts nothing${on(intake)}`,
  ];
}

function queueCap({ user, jobs, queue, account }) {
  const scope = [queue && `for queue ${queue}`, account && `for account ${account}`];
  const most = jobs ? `at most ${number(jobs)}` : "no more";
  return join([`takes ${most} of ${user}'s jobs`, ...scope], " ");
}

function workers({ on, running, queued, max_workers: most, cpus, cpus_used: used }) {
  const parts = [
    `${number(running)} of ${number(most)} workers on ${on}`,
    cpus && `${number(used)}/${number(cpus)} CPUs in use`,
    queued && `${number(queued)} more queued`,
  ];
  return e("p", { class: "quiet" }, join(parts, ", "));
}

function backend(each) {
  const { unconfirmed, oldest_unconfirmed_seconds: oldest } = each;
  const tally = Object.entries(each.jobs).map(([state, count]) => `${number(count)}\u00a0${state}`);
  const warnings = [
    each.message,
    !each.up && `not read for ${duration(each.listing_age_seconds)}`,
    unconfirmed && `${number(unconfirmed)} unconfirmed, the oldest for ${duration(oldest)}`,
    ...restraints(each.restraints),
    ...(each.queue_caps ?? []).map(queueCap),
  ];
  return e(
    "article",
    {},
    e(
      "h3",
      {},
      each.name,
      e("small", {}, each.driver),
      e("span", { class: `badge ${each.up ? "good" : "bad"}` }, each.up ? "up" : "down"),
    ),
    bar(each.jobs),
    e("p", { class: "quiet" }, join(tally, ", ") || "no jobs"),
    each.workers && workers(each.workers),
    warnings.filter(Boolean).map((text) => e("p", { class: "warning" }, text)),
  );
}

export const backends = (all) => [heading("Backends"), all.map(backend)];

function entry(event) {
  const moved = event.kind === "state";
  const detail = event.attrs ? join(pairs(event.attrs), " ") : why(event);
  return e(
    "li",
    { class: moved ? TONES[event.state] : "idle" },
    e("time", {}, clock(new Date(event.at))),
    e("div", {}, e("b", {}, moved ? event.state : event.kind), detail && e("span", {}, detail)),
  );
}

function nodeList(nodes) {
  const more = nodes.length - NODES_SHOWN;
  return join([nodes.slice(0, NODES_SHOWN).join(", "), more > 0 && `${number(more)} more`], " and ");
}

const jobHeading = (chosen) =>
  heading(`Job ${chosen.job}`, link({ ...chosen, job: null }, {}, "close"));

export const missingJob = (message, chosen) => [jobHeading(chosen), e("p", {}, message)];

export function job(job, { events, dropped }, chosen) {
  const facts = {
    user: job.user,
    backend: join([job.backend, job.host], " on "),
    worker: job.worker && `job ${job.worker}`,
    nodes: job.nodes?.length > 1 && nodeList(job.nodes),
    attempt: job.attempt > 1 && `${job.attempt}`,
    reason: why(job),
    labels: join(pairs(job.labels), " "),
    attrs: join(pairs(job.attrs), " "),
  };
  const fact = ([name, text]) => text && [e("dt", {}, name), e("dd", {}, text)];
  const earlier = `${number(dropped)} earlier entries are left to jobd history ${job.id}`;
  return [
    jobHeading(chosen),
    e("h3", {}, fullName(job), badge(job.state)),
    progress(job),
    e("dl", {}, Object.entries(facts).map(fact)),
    dropped && e("p", { class: "quiet" }, earlier),
    e("ol", {}, events.map(entry)),
  ];
}
