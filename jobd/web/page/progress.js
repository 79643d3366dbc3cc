// A job's `progress` attribute. A test keeps this reading the same as that of `jobd list`.

import { element as e } from "./dom.js";
import { TONES } from "./states.js";

export function percentIn(text = "") {
  const parts = text.replace(/%$/, "").replaceAll(",", ".").split("/");
  const [done, whole] = parts.map((part) => (part.trim() ? Number(part) : NaN));
  const percent = parts.length === 2 ? (100 * done) / whole : done;
  return parts.length <= 2 && percent >= 0 && percent <= 100 ? percent : null;
}

export function meter({ attrs: { progress }, state }) {
  const value = percentIn(progress);
  if (value === null) return null;
  const label = progress.includes("/") ? progress : `${Math.floor(value)}%`;
  const filled = e("progress", { max: 100, value, class: TONES[state], "aria-label": "progress" });
  return e("div", { class: "progress" }, filled, e("span", {}, label));
}
