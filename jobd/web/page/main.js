// Asks for the daemon's status once a second, keeps each part's question going, and draws the answers.

import * as backends from "./backends.js";
import * as chart from "./chart.js";
import { choice, scope } from "./choice.js";
import { now, setClock, timeOfDay } from "./clock.js";
import { listen } from "./controls.js";
import { explain, get } from "./daemon.js";
import { element as e, printable, show } from "./dom.js";
import * as failures from "./failures.js";
import * as header from "./header.js";
import * as jobs from "./jobs.js";
import * as panel from "./panel.js";
import { note } from "./parts.js";
import { Source } from "./source.js";
import * as submissions from "./submissions.js";

const PAUSE_MS = 1000;
const OLDER =
  "The daemon is older than this page. Restart it to get submissions, failures, search and the chart.";

const parts = {
  jobs: new Source(jobs.ask, update),
  live: new Source(submissions.ask, update),
  over: new Source(submissions.ask, update),
  failures: new Source(failures.ask, update),
  chart: new Source(chart.ask, update),
  job: new Source(panel.ask, update),
};
// These two read files, which may take long, so nothing waits for them.
const output = new Source(panel.askForOutput, update);
const lines = new Source(
  (_, previous) => failures.askForLines(parts.failures.answer, choice(), previous),
  update,
);

let [options, status, updated, trouble, whole] = [null, null, null, null, false];
const isOlder = () => !status.now;

function ask(chosen) {
  const { live, over } = parts;
  const [older, version] = [isOlder(), `${status.pid} ${status.last_event}`];
  const { state, cause } = chosen;
  const failing = !older && (!state || state === "failed") && parts.jobs.answer?.counts.failed;
  // The next daemon may have another history for the same job.
  const job = chosen.job && { id: chosen.job, daemon: status.pid };
  parts.job.want(job, version);
  parts.jobs.want(jobs.question(chosen, older), version);
  live.want(!older && submissions.question("live", chosen), version);
  over.want(!older && submissions.question("over", chosen), version);
  parts.failures.want(failing && scope(chosen), version);
  if (live.current && over.current) {
    const unfinished = live.answer?.page.items ?? [];
    const watched = unfinished.length ? unfinished : (over.answer?.page.items.slice(0, 1) ?? []);
    parts.chart.want(!older && chart.question(chosen, watched), version);
  }
  const logs = options.logs && !older;
  const grouped = parts.failures.current && parts.failures.answer;
  output.want(logs && job);
  lines.want(logs && grouped && { ...scope(chosen), state, cause }, JSON.stringify(grouped));
}

function showPart(id, { answer, refusal }, view) {
  show(id, refusal ? note(`Cannot show this: ${refusal}.`) : answer && view(answer));
}

function draw(chosen) {
  const counted = parts.jobs.answer;
  // With a state chosen, its jobs come straight after the counts.
  const ofSubmissions = (answer) => !chosen.state && submissions.view(answer, chosen);
  show("summary", counted && header.summary(counted));
  show("filters", header.filters(chosen));
  show("counts", counted && header.counts(counted, chosen));
  show("cancels", counted && jobs.cancels(counted, chosen));
  showPart("live", parts.live, ofSubmissions);
  showPart("failures", parts.failures, (causes) => failures.view(causes, lines.answer, chosen));
  showPart("over", parts.over, ofSubmissions);
  showPart("jobs", parts.jobs, (answer) => jobs.view(answer, chosen, isOlder()));
  showPart("chart", parts.chart, (answer) => chart.view(answer, chosen));
  show("backends", backends.view(status, counted?.allUsers ?? true));
  show("job", chosen.job && panel.view(parts.job, options.logs && !isOlder() && output, chosen));
  for (const [id, part] of Object.entries(parts))
    document.getElementById(id).ariaBusy = !part.current;
  document.getElementById("search").disabled = isOlder();
}

function drawHealth(chosen) {
  const alerts = trouble ? [`${trouble} Still trying.`] : [...status.problems, isOlder() && OLDER];
  const time = updated && timeOfDay(updated, { timeZoneName: "short" });
  whole ||= status && Object.values(parts).every((part) => part.current);
  document.body.className = trouble ? "stale" : whole ? "live" : "";
  show(
    "alerts",
    alerts.filter(Boolean).map((text) => e("p", {}, text)),
  );
  show("pulse", time ? `${trouble ? "last updated" : "live"} ${time}` : "not connected");
  const known = { totals: parts.jobs.answer?.counts, job: parts.job.answer?.job };
  document.title = printable(
    header.title(chosen, { ...known, host: status?.host, stale: trouble }),
  );
}

function update() {
  const chosen = choice();
  if (status && !trouble) ask(chosen);
  if (status) draw(chosen);
  if (status || trouble) drawHealth(chosen);
}

listen(update);
for (;;) {
  const began = performance.now();
  try {
    options ??= await get("options");
    status = await get("v1/status");
    if (status.now) setClock(status.now);
    [updated, trouble] = [now(), null];
  } catch (error) {
    trouble = explain(error);
  }
  // A daemon that is slow to answer is busy with jobs, so it is asked less often.
  const pause = Math.min(PAUSE_MS + 4 * (performance.now() - began), 5 * PAUSE_MS);
  setTimeout(update); // A fault in drawing must not end this loop.
  await new Promise((resolve) => setTimeout(resolve, pause));
}
