// The states of a job, and the ways to draw one state or the counts of many.

import { element as e } from "./dom.js";
import { number } from "./words.js";

// Each state's colour, in the order of a job's life.
export const TONES = {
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
  abandoned: "warning",
  succeeded: "good",
  failed: "bad",
  cancelled: "spent",
};
export const STATES = Object.keys(TONES);
// An abandoned job is not among these, since it may still be running.
const ENDED = ["succeeded", "failed", "cancelled"];
const FURTHEST_FIRST = [...ENDED, ...STATES.filter((state) => !ENDED.includes(state)).reverse()];

export const total = (counts, states = STATES) =>
  states.reduce((sum, state) => sum + (counts[state] ?? 0), 0);

export const ended = (counts) =>
  `${number(total(counts, ENDED))} of ${number(total(counts))} ended`;

export const badge = (state) => e("span", { class: `badge ${TONES[state]}` }, state);

export function tally(counts) {
  const part = (state) => e("span", { class: TONES[state] }, `${number(counts[state])} ${state}`);
  const parts = FURTHEST_FIRST.filter((state) => counts[state]).map(part);
  return e(
    "p",
    { class: "tally" },
    parts.map((each, at) => [at && " ", each]),
  );
}

export function bar(counts) {
  let before = 0;
  const parts = FURTHEST_FIRST.filter((state) => counts[state]).map((state) => {
    const [x, width] = [before / total(counts), counts[state] / total(counts)];
    before += counts[state];
    return e("rect", { x, width, height: 1, class: TONES[state] });
  });
  const shape = { viewBox: "0 0 1 1", preserveAspectRatio: "none" };
  return e("svg", { class: "bar", role: "img", "aria-label": ended(counts), ...shape }, parts);
}
