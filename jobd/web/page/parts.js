// Pieces that several sections are made of.

import { link } from "./choice.js";
import { element as e } from "./dom.js";

export const heading = (title, ...more) =>
  e("div", { "data-key": "heading", class: "heading" }, e("h2", {}, title), more);

export const note = (text) => e("p", { class: "quiet" }, text);

export const jobLink = (id, chosen, ...children) =>
  link(`job ${id}`, { ...chosen, job: id }, { "data-job": id }, children);
