// The list of tasks, and the list of what needs a person.

const PAGE_SIZE = 50;

class TaskList {
  #list = new SteadyList(byId("tasks"));
  poller = new Poller((signal) => this.#load(signal));
  #tasks = [];
  #selected = null;
  /** The `before` of each page that led to this one. */
  #trail = [];
  #next = null;

  constructor() {
    byId("filter").onchange = () => this.#turnTo([]);
    byId("newer").onclick = () => this.#turnTo(this.#trail.slice(0, -1));
    byId("older").onclick = () => this.#next && this.#turnTo([...this.#trail, this.#next]);
  }

  select(id) {
    this.#selected = id;
    this.#draw();
  }

  #turnTo(trail) {
    this.#trail = trail;
    this.#next = null;
    this.#tasks = [];
    this.#list.clear();
    this.poller.start();
  }

  async #load(signal) {
    const query = new URLSearchParams(byId("filter").value);
    query.set("limit", PAGE_SIZE);
    if (this.#trail.length) query.set("before", this.#trail.at(-1));
    ({ tasks: this.#tasks, next: this.#next } = await get(`v1/tasks?${query}`, signal));
    byId("newer").disabled = !this.#trail.length;
    byId("older").disabled = !this.#next;
    patch(byId("page"), `Page ${this.#trail.length + 1}`);
    this.#draw();
  }

  #draw() {
    this.#list.show(this.#tasks.map((task) => [task.id, this.#row(task)]));
  }

  #row({ id, agent, prompt, status, needs, submitted_at, ended_at }) {
    const adrift = needs === "adoption" && status === "running";
    const link = taskLink(
      id,
      el("span.line", brief(prompt) || "(no input)"),
      el(
        `small.state.${adrift ? "warn" : toneOf(status)}`,
        adrift ? "needs a runtime" : words(status),
      ),
      el("small.line", brief(agent, 40)),
      el("small", ended_at ? duration(ended_at - submitted_at) : timeOf(submitted_at)),
    );
    if (id === this.#selected) link.ariaCurrent = "true";
    return el("li", link);
  }
}

class Inbox {
  #list = new SteadyList(byId("inbox"));
  poller = new Poller((signal) => this.#load(signal));

  async #load(signal) {
    const [asked, left] = await Promise.all([
      get(`v1/approvals?limit=${PAGE_SIZE}`, signal),
      get(`v1/tasks?needs=person&limit=${PAGE_SIZE}`, signal),
    ]);
    this.#list.show([
      ...asked.approvals.map((approval) => [approval.call_id, this.#approval(approval)]),
      ...left.tasks.map((task) => [task.id, this.#residue(task)]),
    ]);
    const many = (items, next) => `${items.length}${next ? "+" : ""}`;
    const [approve, resolve] = [many(asked.approvals, asked.next), many(left.tasks, left.next)];
    patch(byId("inbox-count"), `${approve} to approve, ${resolve} to resolve`);
    const waiting = asked.approvals.length + left.tasks.length;
    document.title = waiting ? `(${waiting}) Heeler` : "Heeler";
  }

  #approval(approval) {
    const { task_id, tool, args, asked_at } = approval;
    return el(
      "li",
      badge("awaiting_approval", "approval"),
      el(
        "span.line",
        taskLink(task_id, tool),
        " ",
        el("code", revealed(brief(JSON.stringify(args)))),
      ),
      el("small", timeOf(asked_at)),
      el("button.primary", { onclick: () => askApproval(approval) }, "Review…"),
    );
  }

  #residue({ id, prompt, status, ended_at }) {
    return el(
      "li",
      badge("failed", "residue"),
      el("span.line", taskLink(id, brief(prompt) || id), " ", el("small", words(status))),
      el("small", ended_at && timeOf(ended_at)),
      el("button", { onclick: () => askFirstResolution(id) }, "Resolve…"),
    );
  }
}
