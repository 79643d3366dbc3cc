// Asking the daemon, by way of `jobd web`.

const PATIENCE_MS = 65000;

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export async function get(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`${route}?${new URLSearchParams(given)}`, { signal });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

export function explain(error) {
  if (error.code === "unreachable") return `The daemon is away: ${error.message}.`;
  if (error instanceof Refusal) return `Cannot update: ${error.message}.`;
  return "jobd web does not answer. If it was restarted, open the new address that it printed.";
}
