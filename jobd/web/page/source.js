// One question that the page keeps asking. The longer its answer takes, the less often it is asked.

import { Refusal } from "./daemon.js";

// The rest after an answer, as a multiple of the time that it took, and the bounds of that rest.
const AFTER_A_CHANGE = { times: 15, least: 500, most: 10000 };
// Reasons and forecasts move on even while no job does.
const WITH_NO_CHANGE = { times: 100, least: 5000, most: 60000 };

export class Source {
  answer = null; // The last one, which may be to an earlier question.
  refusal = null;
  #ask;
  #answered;
  #wanted = null;
  #last = { question: null };
  #busy = false;

  /** `ask` is given the question, and the last answer if that was to the same one. */
  constructor(ask, answered) {
    this.#ask = ask;
    this.#answered = answered;
  }

  /** Whether the answer or the refusal is to the question that is wanted now. */
  get current() {
    return this.#wanted === this.#last.question;
  }

  /** Asks if that is due. `version` changes whenever a job does. A false question wants nothing. */
  want(question, version) {
    this.#wanted = question ? JSON.stringify(question) : null;
    if (!question) [this.answer, this.refusal, this.#last] = [null, null, { question: null }];
    else if (!this.#busy && (!this.current || this.#rested(version))) this.#run(question, version);
  }

  #rested(version) {
    const { times, least, most } = version === this.#last.version ? WITH_NO_CHANGE : AFTER_A_CHANGE;
    const rest = Math.min(Math.max(least, times * this.#last.took), most);
    return performance.now() - this.#last.at >= rest;
  }

  async #run(question, version) {
    const [asked, began] = [this.#wanted, performance.now()];
    const previous = this.current ? this.answer : null;
    this.#busy = true;
    try {
      [this.answer, this.refusal] = [await this.#ask(question, previous), null];
    } catch (error) {
      // When the daemon or `jobd web` is away, the top of the page says so for all its parts.
      const away = !(error instanceof Refusal) || error.code === "unreachable";
      [this.answer, this.refusal] = away ? [previous, null] : [null, error.message];
      if (away) version = null;
    }
    const at = performance.now();
    this.#last = { question: asked, version, at, took: at - began };
    this.#busy = false;
    this.#answered();
  }
}
