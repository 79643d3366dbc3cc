// The top of the page: the counts, what narrows them, and the tab's title.

import { link, listing, narrow } from "./choice.js";
import { element as e } from "./dom.js";
import { causeInWords } from "./failures.js";
import { jobLink } from "./parts.js";
import { STATES, TONES, bar, ended, total } from "./states.js";
import { clipped, fullName, join, number } from "./words.js";

const ALWAYS_COUNTED = ["waiting", "queued", "running", "succeeded", "failed"];
const LONGEST_FILTER = 40;
const FILTERS = {
  search: (text) => `search: ${text}`,
  batch: (id) => `submission ${id}`,
  workers: (backend) => `workers of ${backend}`,
  state: (state) => `${state} jobs`,
  cause: causeInWords,
  ids: (ids) => `ids ${ids}`,
};

const filtersIn = (chosen) =>
  Object.entries(FILTERS)
    .filter(([name]) => chosen[name])
    .map(([name, words]) => [name, clipped(words(chosen[name]), LONGEST_FILTER)]);

export const summary = ({ counts, allUsers }) =>
  total(counts) > 0 && [e("span", {}, !allUsers && "Your jobs: ", ended(counts)), bar(counts)];

export function counts({ counts: totals }, chosen) {
  const shown = (state) =>
    totals[state] || state === chosen.state || ALWAYS_COUNTED.includes(state);
  return STATES.filter(shown).map((state) => {
    const current = state === chosen.state;
    return link(
      state,
      listing(chosen, { state: !current && state }),
      { class: totals[state] ? TONES[state] : "idle", "aria-current": current },
      e("strong", {}, number(totals[state] ?? 0)),
      state,
    );
  });
}

export function filters(chosen) {
  const removal = ([name, words]) =>
    link(
      name,
      narrow(chosen, { [name]: null }),
      { class: "filter", "aria-label": `Remove ${words}` },
      words,
    );
  const id = chosen.search?.match(/^\d{1,15}$/)?.[0];
  return [filtersIn(chosen).map(removal), id && jobLink(id, chosen, `open job ${id}`)];
}

/** What differs from one tab to the next comes first, since a tab shows only a few words. */
export function title(chosen, { host, totals = {}, job, stale }) {
  const about = job?.id === Number(chosen.job) && `${fullName(job)} ${job.state}`;
  const news = ["running", "failed"].map(
    (state) => totals[state] && `${number(totals[state])} ${state}`,
  );
  const parts = [
    stale && "Out of date",
    chosen.job && join([`Job ${chosen.job}`, about], " "),
    ...filtersIn(chosen).map(([, words]) => words),
    join(news, ", "),
    join(["jobd", host], " on "),
  ];
  return join(parts, " · ");
}
