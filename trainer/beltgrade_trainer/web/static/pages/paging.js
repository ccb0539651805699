import { h, hooks } from "../dom.js";
import { button } from "../ui.js";

/** Steps through a list that the API gives newest first, a page at a time. */
export function pager(size) {
  const starts = [];
  const turn = (step) => () => {
    step();
    return hooks.reload();
  };
  return {
    query: () => ({ limit: size, before: starts.at(-1) }),
    restart: turn(() => starts.splice(0)),
    buttons: (rows) => h(".actions.end",
      starts.length > 0 && button("Newer", turn(() => starts.pop())),
      rows.length === size && button("Older", turn(() => starts.push(rows.at(-1).id)))),
  };
}
