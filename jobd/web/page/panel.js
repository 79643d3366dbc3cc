// All about one job.

import { link, listing } from "./choice.js";
import { timeOfDay } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { name, runTime } from "./jobs.js";
import { heading, jobLink, note } from "./parts.js";
import { meter } from "./progress.js";
import { TONES, badge } from "./states.js";
import * as timeline from "./timeline.js";
import { join, number, pairs, why } from "./words.js";

const NODES_SHOWN = 32;
const STREAMS = { stderr: "End of standard error", stdout: "End of standard output" };

export async function ask({ id }, previous) {
  const about = await get(`panel/${id}`);
  return { ...about, history: await timeline.follow(id, previous?.history) };
}

export const askForOutput = ({ id }) => get(`output/${id}`);

function nodeList({ nodes = [], host }) {
  const more = nodes.length - NODES_SHOWN;
  const named = nodes.slice(0, NODES_SHOWN).join(", ") || host;
  return join([named, more > 0 && `${number(more)} more`], " and ");
}

/** The daemon's sentences have their commands between backquotes. */
const withCommands = (text) =>
  text.split("`").map((part, at) => (at % 2 ? e("code", {}, part) : part));

function facts(job, command, chosen) {
  const whole = listing({ job: chosen.job }, { batch: job.batch });
  const known = {
    command: command && e("code", {}, command),
    directory: e("code", {}, job.cwd),
    nodes: nodeList(job),
    backend: join([job.backend, job.native_id], " as "),
    worker: job.worker && jobLink(job.worker, chosen, `job ${job.worker}`),
    user: job.user,
    attempt: job.attempt > 1 && `${job.attempt}`,
    "exit code": job.exit_code !== null && `${job.exit_code}`,
    signal: job.signal !== null && `${job.signal}`,
    submitted: [
      timeOfDay(job.submitted_at),
      job.batch && [", in ", link("batch", whole, {}, `submission ${job.batch}`)],
    ],
    "run time": runTime(job),
    labels: join(pairs(job.labels), " "),
    attrs: join(pairs(job.attrs), " "),
  };
  const fact = ([key, value]) =>
    value && [e("dt", { "data-key": key }, key), e("dd", { "data-key": key }, value)];
  return e("dl", {}, Object.entries(known).map(fact));
}

function advice(job, step) {
  if (!why(job) && !step) return null;
  return e(
    "div",
    { "data-key": "advice", class: `advice ${TONES[job.state]}` },
    e("p", {}, why(job)),
    step && e("p", { class: "step" }, e("b", {}, "Next step: "), withCommands(step)),
  );
}

function ends({ current, answer, refusal }) {
  if (!current || !answer) return [e("h4", {}, "Output"), note((current && refusal) || "Reading…")];
  const stream = ([key, title]) => {
    const { lines, error } = answer[key];
    const text =
      lines.length > 0 &&
      e(
        "pre",
        {},
        lines.map((line) => e("samp", {}, line)),
      );
    return [e("h4", {}, title), text || note(error ?? "Nothing.")];
  };
  return Object.entries(STREAMS).map(stream);
}

export const details = ({ job, command, next_step: step, history }, output, chosen) => [
  e("h3", {}, e("span", {}, name(job)), badge(job.state)),
  meter(job),
  advice(job, step),
  facts(job, command, chosen),
  output && ends(output),
  e("h4", {}, "History"),
  timeline.view(job.id, history),
];

/** `output` is the source of the job's output, if the page may show that. */
export function view({ answer, refusal, current }, output, chosen) {
  const about = answer?.job.id === Number(chosen.job) && details(answer, output, chosen);
  return [
    heading(`Job ${chosen.job}`, link("close", { ...chosen, job: null }, {}, "close")),
    about || note((current && refusal) || "Reading…"),
  ];
}
