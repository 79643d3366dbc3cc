// Numbers, durations and reasons, as text.

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const join = (parts, between) => parts.filter(Boolean).join(between);
export const why = (item) => join([item.reason, item.message], ": ");
export const pairs = (object) => Object.entries(object).map(([key, value]) => `${key}=${value}`);
export const fullName = (job) => (job.index === null ? job.name : `${job.name}[${job.index}]`);
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  for (const [large, big, small, little] of [
    [86400, "d", 3600, "h"],
    [3600, "h", 60, "m"],
    [60, "m", 1, "s"],
  ]) {
    if (whole < large) continue;
    const rest = Math.floor((whole % large) / small);
    return join([`${Math.floor(whole / large)}${big}`, rest && `${rest}${little}`], " ");
  }
  return `${whole}s`;
}
