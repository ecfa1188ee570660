// Draws a timeline. Each bar has its times as CSS variables, and the stylesheet scales them by
// --span, so that time passing changes one element and not every row.

const ROWS_AT_A_TIME = 1000;
const TICK_PIXELS = 60;

const LAYERS = new Map(
  Object.entries({
    tool: "the tool's limit",
    model: "the model's limit",
    step: "the step's limit",
    task: "the task's deadline",
    cap: "the retry cap",
    health: "the health check",
    approval: "the approval",
    permission: "the tool's allow rule",
    validation: "validation",
    recovery: "recovery",
    connect: "the connect limit",
    read: "the read limit",
    user: "a person",
    parent: "the parent task",
  }),
);
const SOURCES = {
  check: "found by its check",
  replay: "replayed",
  cache: "from the cache",
  fallback: "as a fallback",
  stale: "a stale result stood in",
  default: "its default stood in",
};
const OUTCOMES = { unknown: "outcome unknown", done: "took effect", undone: "undone" };

/** Unless its time ran out, a tool or a model that ends a call does so by itself. */
function isOwnDoing(layer, code) {
  return (layer === "tool" || layer === "model") && code !== "timeout";
}

function blame(layer, code) {
  return (!isOwnDoing(layer, code) && LAYERS.get(layer)) || `the ${words(layer)}`;
}

function span(look, from, to, ...children) {
  const style = `--from: ${from}; --to: ${to ?? "var(--now)"}`;
  return el(`span.span.${look}`, { style }, ...children);
}

function verdictOf(row) {
  const parts = [];
  if (row.kind === "approval") {
    const waited = duration(row.waited ?? now() - row.asked);
    const status = row.status ?? "awaiting_approval";
    const said = row.status ? `${status} after ${waited}` : `waiting for ${waited}`;
    return el(`span.${toneOf(status)}`, said);
  }
  if (row.code) parts.push(el(`b.${toneOf(row.status)}`, words(row.code)));
  if (row.layer)
    parts.push(isOwnDoing(row.layer, row.code) ? "in" : "by", blame(row.layer, row.code));
  if (row.source) parts.push(el(`span.${toneOf(row.status)}`, SOURCES[row.source] ?? row.source));
  if (row.note) parts.push(row.note);
  if (OUTCOMES[row.outcome]) parts.push(badge(row.outcome, OUTCOMES[row.outcome]));
  return parts.flatMap((part) => [part, " "]);
}

function summaryOf(row, time) {
  const { kind, from, to, window, backoff } = row;
  const instant = window === undefined && kind !== "gap";
  const took = instant ? "" : duration((to ?? time) - from);
  const tone = to === undefined ? "live" : toneOf(row.status);
  return el(
    "summary",
    el("span.name", { title: harmless(row.name) }, el("i"), row.name, " ", el("small", row.hint)),
    el(
      "span.track",
      window !== undefined && span("window", from, from + window),
      span(`${instant ? "point" : "bar"}.is-${tone}`, from, instant ? from : to),
      backoff > 0 && span("backoff", to, to + backoff),
    ),
    el("span.took", took, window !== undefined && el("small", ` / ${duration(window)}`)),
    el("span.verdict", verdictOf(row), row.child && taskLink(row.child, "child task")),
  );
}

function detailsOf(row) {
  const { Why, ...rest } = row.facts;
  return facts({
    "Stopped by": row.layer && `${blame(row.layer, row.code)} (${row.layer}: ${row.code})`,
    Why,
    "Back-off": row.backoff ? duration(row.backoff) : null,
    "Began at": duration(row.from),
    ...rest,
  });
}

/** A round distance between ticks, for `most` of them or fewer. */
function tickFor(length, most) {
  const unit = length > 18_000 ? 3600 : length > 300 ? 60 : 1;
  const power = 10 ** Math.floor(Math.log10(length / unit / most)) * unit;
  return [1, 2, 5, 10].map((times) => times * power).find((tick) => length / tick <= most);
}

class Waterfall {
  #timeline;
  #nodes = [];
  #running = new Set();
  #limit = ROWS_AT_A_TIME;
  #ticks = el("span.track");
  #rows = el("div");
  #more = el("button", { onclick: () => this.#showMore() });

  constructor(timeline) {
    this.#timeline = timeline;
    const keys = { window: "window", backoff: "back-off", deadline: "deadline" };
    const legend = el(
      "p.legend",
      ["model", "tool", "check", "undo"].map((kind) => el(`span.${kind}`, el("i"), kind)),
      Object.entries(keys).map(([look, label]) => el("span", el(`i.${look}`), label)),
    );
    const titles = [el("span.took", "Took / window"), el("span.verdict", "Outcome")];
    const axis = el("div.axis", el("span", "Call"), this.#ticks, titles);
    this.node = el("div.waterfall", axis, this.#rows, this.#more, legend);
  }

  draw() {
    const { rows, changed } = this.#timeline;
    const time = this.#timeline.length ?? this.#timeline.clock(now());
    this.#scale(time);
    for (const row of new Set([...changed, ...this.#running])) {
      if (row.place < this.#nodes.length) this.#drawRow(row, time, changed.has(row));
    }
    changed.clear();
    for (const row of rows.slice(this.#nodes.length, this.#limit)) {
      const ontoggle = () => this.#drawRow(row, row.to ?? this.#timeline.clock(now()), true);
      this.#nodes.push(this.#rows.appendChild(el(`details.row.${row.kind}`, { ontoggle })));
      this.#drawRow(row, time, false);
    }
    this.#more.hidden = rows.length <= this.#limit;
    patch(this.#more, `Show more (${count(rows.length - this.#nodes.length, "row")} left)`);
  }

  #showMore() {
    this.#limit += ROWS_AT_A_TIME;
    this.draw();
  }

  #drawRow(row, time, withDetails) {
    const node = this.#nodes[row.place];
    if (withDetails || !node.firstChild)
      patch(node, summaryOf(row, time), node.open && detailsOf(row));
    else morph(node.firstChild, summaryOf(row, time));
    if (row.to === undefined) this.#running.add(row);
    else this.#running.delete(row);
  }

  #scale(time) {
    const { deadline } = this.#timeline.submitted.limits;
    // A far deadline would squeeze every bar to nothing, so then it is left out of the picture.
    const needed = Math.max(deadline < time * 1.5 ? deadline : 0, time, 0.01) * 1.02;
    const tick = tickFor(needed, Math.max(this.#ticks.clientWidth / TICK_PIXELS, 3));
    const length = this.#timeline.finished ? needed : Math.ceil(needed / tick) * tick;
    const variables = { span: length, now: time, tick, deadline };
    for (const [name, value] of Object.entries(variables)) {
      this.node.style.setProperty(`--${name}`, value);
    }
    const ticks = Array.from({ length: Math.ceil((length * 0.9) / tick) }, (_, n) => n * tick);
    const labels = ticks.map((at) => span("tick", at, at, at ? duration(at) : "0"));
    patch(this.#ticks, labels);
  }
}
