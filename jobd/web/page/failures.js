// Failed jobs, grouped by reason and exit code, and with `--logs` by their last error too.

import { link, listing } from "./choice.js";
import { hourAndMinute } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { heading, note } from "./parts.js";
import { clipped, join, number, plural } from "./words.js";

const CAUSES_SHOWN = 5;
const LINES_SHOWN = 5;
const LONGEST_IDS = 60;

export const ask = (which) => get("v1/causes", which);

const shown = (causes, chosen) =>
  chosen.cause
    ? causes.filter(({ cause }) => cause === chosen.cause)
    : causes.slice(0, chosen.state === "failed" ? causes.length : CAUSES_SHOWN);

/** The groups change too often to be the question, or their files would be read with no rest. */
export async function askForLines(causes, chosen, previous) {
  const found = new Map();
  for (const { cause, ids, last_at: at } of shown(causes, chosen)) {
    const known = previous?.get(cause);
    if (known?.ids === ids && known.at === at && known.whole) {
      found.set(cause, known);
      continue;
    }
    const groups = await get("last-lines", { ids });
    const whole = groups.every((each) => !each.unreadable);
    const read = groups.reduce((sum, each) => sum + each.count, 0);
    found.set(cause, { ids, at, whole, read, groups });
  }
  return found;
}

/** A cause is its reason, exit code and signal, with slashes between them. */
export function causeInWords(cause) {
  const [reason, code, signal] = cause.split("/");
  return join([reason, code && `code ${code}`, signal && `signal ${signal}`], ", ");
}

const alike = () => e("span", { class: "quiet" }, " (and with other numbers)");

function lastLines({ cause, count }, { groups, read }, chosen) {
  if (groups.every((each) => !each.last_line && !each.unreadable)) return null;
  const row = ({ key, last_line: line, lines_differ: differ, unreadable, ids, count: size }) => {
    const jobs = listing(chosen, { state: "failed", cause, ids });
    const text = line
      ? e("samp", {}, line.replaceAll("\t", " "), differ ? alike() : "")
      : e("span", { class: "quiet" }, unreadable ?? "nothing on standard error");
    return e("li", { "data-key": key }, link("jobs", jobs, {}, plural(size, "job")), text);
  };
  const others = groups.length - LINES_SHOWN;
  return [
    e("ul", {}, groups.slice(0, LINES_SHOWN).map(row)),
    others > 0 && note(`and ${plural(others, "other line")}, which jobd failures lists`),
    read < count && note(`These lines are from the latest ${plural(read, "job")}.`),
  ];
}

function group(each, lines, chosen) {
  const { cause, count, replaced, message } = each;
  const jobs = listing(chosen, { state: "failed", cause });
  const ids = clipped(each.ids, LONGEST_IDS);
  return e(
    "article",
    { "data-key": cause, class: "cause" },
    e(
      "h3",
      {},
      link("jobs", jobs, {}, e("b", {}, `${number(count)} failed`), `: ${causeInWords(cause)}`),
    ),
    e("p", { class: "when" }, `last at ${hourAndMinute(each.last_at)}`),
    e("p", {}, message, " ", e("small", {}, `job${count > 1 ? "s" : ""} ${ids}`)),
    replaced && note(`Later jobs have been submitted in place of ${number(replaced)} of them.`),
    lines?.has(cause) && lastLines(each, lines.get(cause), chosen),
  );
}

export function view(causes, lines, chosen) {
  const some = shown(causes, chosen);
  const every = listing(chosen, { state: "failed" });
  const all = some.length < causes.length && link("all", every, {}, `all ${causes.length} causes`);
  return (
    some.length > 0 && [heading("Failures", all), some.map((each) => group(each, lines, chosen))]
  );
}
