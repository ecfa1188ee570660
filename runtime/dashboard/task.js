// One task. All of it comes from its events, so a large result is fetched once.

const REDRAW_MS = 200;

class TaskPane {
  #timeline = new Timeline();
  #waterfall = new Waterfall(this.#timeline);
  #heading = el("header");
  #stop = el("div.stop");
  #asks = el("ul.asks");
  #texts = el("div.texts");
  #textsOf;
  #drawnSeq = 0;
  #timer;
  #poller = new Poller((signal, recovered) => this.#read(signal, recovered));

  constructor(id, node) {
    this.id = id;
    this.node = node;
    node.replaceChildren(el("p.empty", "Loading…"));
  }

  start() {
    clearInterval(this.#timer);
    this.#timer = setInterval(() => this.#draw(), REDRAW_MS);
    this.#poller.start();
  }

  stop() {
    clearInterval(this.#timer);
    this.#poller.stop();
  }

  /** An ended task can still gain events: late undos, and what a person resolves. */
  async #read(signal, recovered) {
    const timeline = this.#timeline;
    const query = `/events?after=${timeline.seq}&follow=${!timeline.ended}`;
    try {
      for await (const batch of eventBatches(taskPath(this.id, query), signal)) {
        recovered();
        for (const event of batch) timeline.add(event);
      }
    } catch (error) {
      if (error.status !== 404) throw error;
      this.stop();
      this.node.replaceChildren(el("p.empty", error.message));
    }
  }

  #draw() {
    const timeline = this.#timeline;
    const news = timeline.seq > this.#drawnSeq;
    if (!timeline.submitted || (timeline.finished && !news)) return;
    if (!this.#drawnSeq) {
      const parts = [this.#heading, this.#stop, this.#asks, this.#waterfall.node, this.#texts];
      this.node.replaceChildren(...parts);
    }
    this.#drawnSeq = timeline.seq;
    patch(this.#heading, this.#headingParts());
    this.#waterfall.draw();
    if (!news) return;
    this.#stop.className = `stop is-${toneOf(timeline.stopped?.status)}`;
    patch(this.#stop, timeline.stopped && this.#stopParts());
    patch(
      this.#asks,
      this.#approval(),
      timeline.residue.map((left) => this.#residue(left)),
    );
    if (this.#textsOf !== timeline.stopped) {
      this.#textsOf = timeline.stopped;
      const texts = { Input: timeline.submitted.prompt, Output: timeline.stopped?.output };
      patch(this.#texts, facts(texts));
    }
  }

  #headingParts() {
    const { submitted, status, ended, took, tokens } = this.#timeline;
    const { agent, user, at, prompt, parent, limits } = submitted;
    const spent = duration(ended ? took : this.#timeline.clock(now()));
    const notes = [
      el("code", this.id),
      user ? `${brief(agent, 40)} for ${brief(user, 40)}` : brief(agent, 40),
      timeOf(at),
      `${spent} of its ${duration(limits.deadline)} deadline`,
      tokens > 0 && count(tokens, "token"),
      parent && taskLink(parent, "parent task"),
    ];
    return [
      el("h2", brief(prompt)),
      badge(status),
      el(
        "button",
        { hidden: Boolean(ended), onclick: () => askCancel(this.id, prompt) },
        "Cancel…",
      ),
      el(
        "p.notes",
        notes.filter(Boolean).map((note) => el("span", note)),
      ),
    ];
  }

  #stopParts() {
    const { stopped, late, settling } = this.#timeline;
    const { layer, reason, message } = stopped.stop;
    const verb = stopped.status === "completed" ? "Ended" : "Stopped";
    return [
      el("b", `${verb} by ${blame(layer, reason)}. `),
      brief(message, 2000),
      late && ` It was ${duration(late.late_ms / 1000)} late: ${late.cause}`,
      settling && " Checks or undos go on.",
      el("code", `${layer}: ${reason}`),
    ];
  }

  #approval() {
    const { awaiting, submitted } = this.#timeline;
    if (!awaiting) return null;
    const approval = {
      ...awaiting,
      task_id: this.id,
      agent: submitted.agent,
      user: submitted.user,
    };
    return el(
      "li",
      badge("awaiting_approval", "approval"),
      el("span", `${awaiting.tool} waits for a person. The deadline stands still.`),
      el("button.primary", { onclick: () => askApproval(approval) }, "Review…"),
    );
  }

  #residue(left) {
    const args = this.#timeline.effects.get(left.key)?.facts.Arguments;
    const resolve = () => askResolution(this.id, left, args);
    return el(
      "li",
      badge("needs_review", words(left.kind)),
      el("span", brief(left.message, 2000)),
      isEffect(left) && this.#timeline.finished && el("button", { onclick: resolve }, "Resolve…"),
    );
  }
}
