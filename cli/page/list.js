const ROW_HEIGHT = 24; // As --row in the style sheet.

/**
 * A table to search, sort and walk with the arrow keys, beside the details of the chosen row.
 * A column has a `title`, `show(item, index)`, and perhaps a `width` and a numeric `key` to sort by.
 * It sends "choose" when another row is chosen, and "arrange" when other rows show, or in another order.
 */
class List extends EventTarget {
  constructor(items, { noun, columns, details, tall = false }) {
    super();
    Object.assign(this, { items, noun, details, chosen: -1, order: [...items.keys()] });
    const alignment = (column) => (column.key ? { class: "number" } : {});
    this.rows = items.map((item, index) =>
      html("tr", { onclick: () => this.choose(index) }, columns.map((each) => html("td", alignment(each), each.show(item, index)))),
    );
    this.words = items.map((item, index) => [...Object.values(details(item)), this.rows[index].textContent].join("\n").toLowerCase());
    this.headings = columns.map((column, place) => {
      const title = column.key ? html("button", { onclick: () => this.sort(column, place) }, column.title) : column.title;
      return html("th", { ...alignment(column), style: column.width ? `width: ${column.width}px` : "" }, title);
    });
    this.body = html("tbody");
    this.search = html("input", { type: "search", placeholder: "Find a name, operator or kernel", "aria-label": "Find", oninput: () => this.arrange() });
    this.count = html("span", { class: "count faint" });
    this.panel = html("div", { class: "details" }, html("p", { class: "faint" }, "Choose a row to see all of it."));
    this.scroller = html(
      "div",
      { class: "rows", tabindex: 0, onkeydown: (event) => this.step(event) },
      html("table", {}, html("thead", {}, html("tr", {}, this.headings)), this.body),
    );
    this.element = html(
      "section",
      {},
      html("div", { class: "tools" }, this.search, this.count),
      html("div", { class: tall ? "list tall" : "list" }, this.scroller, this.panel),
    );
    this.arrange();
  }

  arrange() {
    const wanted = this.search.value.trim().toLowerCase();
    this.shown = this.order.filter((index) => this.words[index].includes(wanted));
    this.body.replaceChildren();
    for (const index of this.shown) this.body.append(this.rows[index]);
    this.count.textContent = `${wanted ? `${this.shown.length} of ` : ""}${this.items.length} ${this.noun}`;
    this.dispatchEvent(new Event("arrange"));
  }

  sort(column, place) {
    const former = this.headings[place].getAttribute("aria-sort");
    const rising = former ? former === "descending" : Boolean(column.rising);
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[place].setAttribute("aria-sort", rising ? "ascending" : "descending");
    const keys = this.items.map(column.key);
    this.order = [...keys.keys()].sort((a, b) => (rising ? keys[a] - keys[b] : keys[b] - keys[a]) || a - b);
    this.arrange();
    this.scroller.scrollTop = 0;
  }

  step(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = this.shown[this.shown.indexOf(this.chosen) + move];
    if (next === undefined) return;
    event.preventDefault();
    this.choose(next);
  }

  choose(index) {
    if (!this.shown.includes(index)) {
      this.search.value = "";
      this.arrange();
    }
    this.rows[this.chosen]?.classList.remove("chosen");
    this.chosen = index;
    this.rows[index].classList.add("chosen");
    this.panel.replaceChildren(facts(this.details(this.items[index])));
    const top = this.shown.indexOf(index) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + 2 * ROW_HEIGHT > scrollTop + clientHeight) this.scroller.scrollTop = top - clientHeight / 2;
    this.dispatchEvent(new Event("choose"));
  }

  /** Once the page is laid out, since a row cannot be scrolled to before. */
  startAt(index) {
    if (index >= 0) queueMicrotask(() => this.choose(index));
  }
}

const positionColumn = { title: "#", width: 54, show: (_, index) => index + 1, key: (_, index) => index, rising: true };
