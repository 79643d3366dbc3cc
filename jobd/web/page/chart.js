// Jobs running and waiting over time. Each has its own scale, since few may run while very many wait.

import { link, scope } from "./choice.js";
import { hourAndMinute, now } from "./clock.js";
import { get } from "./daemon.js";
import { element as e } from "./dom.js";
import { heading } from "./parts.js";
import { duration, number } from "./words.js";

const PERIODS = [300, 3600, 6 * 3600, 86400, 7 * 86400];
const HEIGHT = 100;

/** Unless the reader chooses, the period is the shortest that reaches back to those submissions. */
export function question(chosen, submissions) {
  const began = Math.min(now(), ...submissions.map(({ first }) => Date.parse(first.submitted_at)));
  const fitting = PERIODS.find((period) => now() - began < 1000 * period) ?? PERIODS.at(-1);
  const seconds = PERIODS.find((period) => `${period}` === chosen.period) ?? fitting;
  return { ...scope(chosen), seconds };
}

export const ask = async (query) => ({
  ...(await get("v1/activity", query)),
  period: query.seconds,
});

function plot(name, classes, counts) {
  const peak = Math.max(...counts);
  const points = counts.map((count, at) => `${at},${HEIGHT - (HEIGHT * count) / (peak || 1)}`);
  const [line, width] = [`M${points.join("L")}`, counts.length - 1];
  const scale = `${number(counts.at(-1))} now, peak ${number(peak)}`;
  return e(
    "figure",
    { class: classes },
    e("figcaption", {}, e("b", {}, name), " ", e("span", {}, scale)),
    e(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
      e("path", { class: "area", d: `${line}V${HEIGHT}H0Z` }),
      e("path", { class: "line", d: line }),
    ),
  );
}

export function view({ since, period, running, waiting }, chosen) {
  const choose = (each) =>
    link(each, { ...chosen, period: each }, { "aria-current": each === period }, duration(each));
  const times = [0, 500 * period].map((later) => hourAndMinute(Date.parse(since) + later));
  return [
    heading("Over time", e("nav", { "aria-label": "Period" }, PERIODS.map(choose))),
    plot("running", "running active", running),
    plot("waiting to start", "waiting pending", waiting),
    e(
      "p",
      { class: "axis" },
      [...times, "now"].map((text) => e("span", {}, text)),
    ),
  ];
}
