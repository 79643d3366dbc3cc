// Paging through a list by id, in both directions.

import { link } from "./choice.js";
import { element as e } from "./dom.js";

const BEYOND_ALL = `${Number.MAX_SAFE_INTEGER}`;
const LOWEST = { after: "0" };
const HIGHEST = { before: BEYOND_ALL };

export class Pager {
  /** `prefix` sets this list's place in the address apart from those of others. */
  constructor({ prefix = "", rows, newestFirst = false }) {
    Object.assign(this, { prefix, rows, newestFirst });
  }

  cursor(chosen) {
    const [after, before] = [chosen[`${this.prefix}after`], chosen[`${this.prefix}before`]];
    if (before) return { before };
    if (after) return { after };
    return this.newestFirst ? HIGHEST : LOWEST;
  }

  /** `ask` takes a cursor and a limit. One more than is shown tells whether there are more. */
  async fetch(cursor, ask) {
    const found = await ask({ ...cursor, limit: this.rows + 1 });
    const [falling, more] = ["before" in cursor, found.length > this.rows];
    const behind = cursor.after !== LOWEST.after && cursor.before !== BEYOND_ALL;
    // Going back has reached the first page, which is then shown whole.
    if (behind && !more && falling !== this.newestFirst) return this.fetch(this.cursor({}), ask);
    const items = found.slice(0, this.rows);
    // The jobs of this page have moved on, so it shows the last that are left.
    if (behind && !items.length) return this.fetch(falling ? LOWEST : HIGHEST, ask);
    return falling === this.newestFirst
      ? { items, earlier: behind, later: more }
      : { items: items.reverse(), earlier: more, later: behind };
  }

  /** A link that leads nowhere stays in place, so that it keeps the focus. */
  links({ items, earlier, later }, chosen, { backwards = true } = {}) {
    if (!earlier && !later) return null;
    const [back, on] = this.newestFirst ? ["after", "before"] : ["before", "after"];
    const step = (label, open, { after, before }) => {
      const moved = { ...chosen, [`${this.prefix}after`]: after, [`${this.prefix}before`]: before };
      return link(label, open ? moved : chosen, { "aria-disabled": !open }, label);
    };
    return e(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      step("first", earlier, {}),
      backwards && step("previous", earlier, { [back]: items[0].id }),
      step("next", later, { [on]: items.at(-1).id }),
      backwards && step("last", later, this.newestFirst ? LOWEST : HIGHEST),
    );
  }
}
