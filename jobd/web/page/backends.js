// Each backend, with its workers and its link to a remote cluster.

import { link } from "./choice.js";
import { element as e } from "./dom.js";
import { heading, note } from "./parts.js";
import { bar, tally, total } from "./states.js";
import { duration, join, number } from "./words.js";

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

function workers(name, { on, running, queued, max_workers: most, cpus, cpus_used: used }) {
  return e(
    "p",
    { "data-key": "workers", class: "workers" },
    link("workers", { workers: name }, {}, `${number(running)} of ${number(most)} workers`),
    ` on ${on}`,
    cpus && `, ${number(used)}/${number(cpus)} CPUs in use`,
    queued && `, ${number(queued)} more queued`,
  );
}

function remoteLink({ host, hosts }) {
  const text = host ? `SSH link to ${host} is up` : `SSH link to ${hosts.join(" or ")} is down`;
  return e("p", { class: `link ${host ? "good" : "bad"}` }, text);
}

function card(name, kind, [state, tone], jobs, ...more) {
  return e(
    "article",
    { "data-key": name },
    e("h3", {}, name, e("small", {}, kind), e("span", { class: `badge ${tone}` }, state)),
    total(jobs) ? [bar(jobs), tally(jobs)] : note("no jobs"),
    more,
  );
}

function backend(each) {
  const { name, unconfirmed, oldest_unconfirmed_seconds: oldest } = each;
  const warnings = [
    each.message,
    !each.up && `not read for ${duration(each.listing_age_seconds)}`,
    unconfirmed && `${number(unconfirmed)} unconfirmed, the oldest for ${duration(oldest)}`,
    ...restraints(each.restraints),
    ...(each.queue_caps ?? []).map(queueCap),
  ];
  return card(
    name,
    each.driver,
    each.up ? ["up", "good"] : ["down", "bad"],
    each.jobs,
    each.workers && workers(name, each.workers),
    each.link && remoteLink(each.link),
    warnings.filter(Boolean).map((text) => e("p", { class: "warning" }, text)),
  );
}

const former = ([name, jobs]) =>
  card(name, "", ["former", "idle"], jobs, note("renamed, or no longer configured"));

export const view = (status, allUsers) => [
  heading("Backends", !allUsers && e("span", {}, "with all users' jobs")),
  status.backends.map(backend),
  Object.entries(status.former_backends ?? {}).map(former),
];
