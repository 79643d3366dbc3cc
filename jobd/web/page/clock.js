// The daemon's clock. A wall screen's own can be hours out, and would spoil every running time.

let ahead = Date.now() - performance.now();

export function setClock(time) {
  ahead = Date.parse(time) - performance.now();
}

export const now = () => ahead + performance.now();

/** The time of day, with the date unless that is today. */
export function timeOfDay(time, options = {}) {
  const date = new Date(time);
  const today = date.toDateString() === new Date(now()).toDateString();
  const day = today ? {} : { month: "short", day: "numeric" };
  return date.toLocaleTimeString([], { ...day, hourCycle: "h23", ...options });
}

export const hourAndMinute = (time) => timeOfDay(time, { hour: "2-digit", minute: "2-digit" });
