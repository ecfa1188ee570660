// The runtime itself: its supervision tree, its peers on the store, and its breakers.

const BUSY_AFTER = 1;
const CHILDREN_SHOWN = 4;

function isQuiet({ state, restarts, busy_for, last_error, abandoned, children }) {
  const troubled = state !== "running" || restarts > 0 || last_error || abandoned.length > 0;
  return !troubled && busy_for < BUSY_AFTER && children.length === 0;
}

class SystemPane {
  agents = [];
  #root = null;
  #unfolded = new Set();
  #tree = new SteadyList(byId("tree"));
  #runtimes = new SteadyList(byId("runtimes"));
  #breakers = new SteadyList(byId("breakers"));
  pollers = [
    new Poller((signal) => this.#loadTree(signal)),
    new Poller((signal) => this.#loadTools(signal)),
  ];

  async #loadTree(signal) {
    const { root, self, tasks, max_tasks, runtimes, queued } = await get("v1/tree", signal);
    this.#root = root;
    this.#drawTree();
    this.#runtimes.show(runtimes.map((peer) => [peer.id, this.#peer(peer, peer.id === self)]));
    const room = max_tasks === null ? "" : `, room for ${number(max_tasks)}`;
    const queue = queued ? `; ${number(queued)} waiting for a runtime` : "";
    patch(byId("load"), count(tasks, "unfinished task") + room + queue);
  }

  async #loadTools(signal) {
    const { tools, models, agents } = await get("v1/tools", signal);
    this.agents = agents;
    const rows = [
      ...tools.map((tool) => [`tool ${tool.name}`, tool, tool.effect]),
      ...models.map((model, place) => [`model ${place}`, model, "model"]),
    ];
    const calm = ([, it]) => !it.withdrawn && ["closed", "off"].includes(it.breaker);
    rows.sort((one, other) => calm(one) - calm(other) || one[1].name.localeCompare(other[1].name));
    this.#breakers.show(rows.map(([key, it, kind]) => [key, this.#breaker(it, kind)]));
  }

  #drawTree(options) {
    this.#tree.show(this.#root ? [...this.#branch(this.#root, [])] : [], options);
  }

  *#branch(node, above) {
    const { id, state, restarts, mailbox, busy_for, last_error, abandoned, children, more } = node;
    const path = [...above, id];
    const isPlanner = above.length === 2 && above[1] === "planners";
    const name = isPlanner ? taskLink(id.split(".")[0], id) : id;
    const notes = [
      state !== "running" && badge(state),
      busy_for >= BUSY_AFTER && badge("degraded", `busy ${duration(Math.floor(busy_for))}`),
      mailbox > 0 && el("small", `${number(mailbox)} queued`),
      restarts > 0 && badge("restarting", count(restarts, "restart")),
    ];
    const row = el(
      "li",
      { style: `--depth: ${above.length}` },
      el(`span.line.state.is-${state === "running" ? "good" : toneOf(state)}`, name),
      notes,
      last_error && el("small.why", brief(last_error, 500)),
      abandoned.length > 0 && el("small.why.bad", brief(`Abandoned: ${abandoned.join("; ")}`, 500)),
    );
    yield [JSON.stringify(path), row];
    yield* this.#children(children, more, path);
  }

  /** Quiet children are folded away, so that a hundred tools do not hide the planners. */
  *#children(children, more, path) {
    const key = JSON.stringify([...path, null]);
    if (path.length > 1) children.sort((one, other) => one.id.localeCompare(other.id));
    const few = children.filter(
      (it, place) => place < CHILDREN_SHOWN || path.length === 1 || !isQuiet(it),
    );
    const unfolded = this.#unfolded.has(key);
    for (const child of unfolded ? children : few) yield* this.#branch(child, path);
    const folded = children.length - few.length;
    if (!folded && !more) return;
    const toggle = () => {
      if (!this.#unfolded.delete(key)) this.#unfolded.add(key);
      this.#drawTree({ asked: true });
    };
    const rest = [
      folded > 0 && el("button", { onclick: toggle }, unfolded ? "Fewer" : `${folded} more`),
      more > 0 && el("small", `${number(more)} not listed`),
    ];
    yield [key, el("li", { style: `--depth: ${path.length}` }, rest)];
  }

  #peer({ id, host, pid, agents, slots, gone, tasks }, isSelf) {
    const load = slots ? `${number(tasks)} in ${count(slots, "slot")}` : count(tasks, "task");
    return el(
      "li",
      el(
        `span.line.state.is-${gone ? "bad" : "good"}`,
        { title: `${id}: ${agents.join(", ")}` },
        `${host} `,
        el("small", `pid ${pid}`, isSelf && ", this one"),
      ),
      gone && badge("gone"),
      el("small", slots === 0 ? "only submits" : load),
    );
  }

  #breaker({ name, breaker, open_for, withdrawn, running, waiting }, kind) {
    const load = [running > 0 && `${running} running`, waiting > 0 && `${waiting} waiting`];
    const state = breaker === "open" ? `open, ${duration(Math.ceil(open_for))}` : breaker;
    return el(
      "li",
      el("span.line", name, " ", el("small", [kind, ...load].filter(Boolean).join(", "))),
      withdrawn ? badge("withdrawn") : badge(breaker, state),
      withdrawn && el("small.why", brief(withdrawn, 500)),
    );
  }
}
