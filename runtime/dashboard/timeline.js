// Folds a task's events into the rows of its waterfall. It knows nothing of the page.
//
// Times are seconds on the task's own clock, which stands still while a person decides, as its
// deadline does. A row has a `kind`, `name`, `from`, and a `to` and `status` once it is over.

const MODEL_LAYERS = new Map([
  ["task_timeout", "task"],
  ["step_timeout", "step"],
  ["circuit_open", "breaker"],
  ["cancelled", null], // the task's stop will say
]);

class Timeline {
  rows = [];
  /** The rows that are new or different. Whoever draws them empties this. */
  changed = new Set();
  seq = 0;
  submitted = null;
  awaiting = null;
  /** The event that gave the task its stop, and `ended` the one that made that final. */
  stopped = null;
  ended = null;
  late = null;
  settling = false;
  residue = [];
  tokens = 0;
  /** The last try for each key. */
  effects = new Map();

  #tries = new Map();
  #open = new Set();
  #model = null;
  #wait = null;
  #gap = null;
  #paused = 0;
  #time = 0;

  add(event) {
    if (event.seq <= this.seq) return;
    this.seq = event.seq;
    this.submitted ??= event;
    const before = this.#time;
    this.#time = this.clock(event.at);
    this[`on_${event.kind}`]?.(event, before);
  }

  clock(unix) {
    const time = (this.awaiting?.at ?? unix) - this.submitted.at - this.#paused;
    return Math.max(time, this.#time);
  }

  get status() {
    if (this.ended) return this.ended.status;
    if (this.awaiting) return "awaiting_approval";
    return this.#gap ? "suspended" : this.stopped ? "settling" : "running";
  }

  get finished() {
    return this.ended !== null && !this.settling;
  }

  on_model_started({ step, attempt, window_ms, model, note, last }) {
    const hint = `step ${step}${attempt > 1 ? `, try ${attempt}` : last ? ", to conclude" : ""}`;
    const facts = { Model: model, "Heeler's note": note };
    this.#model = this.#begin("model", "model", { hint, window: window_ms / 1000, facts });
  }

  on_model_text({ text }) {
    if (this.#model) this.#set(this.#model, {}, { Reply: (this.#model.facts.Reply ?? "") + text });
  }

  on_model_replied({ message, usage, cut_short }) {
    this.tokens += usage.input_tokens + usage.output_tokens;
    const calls = message.tool_calls?.map((call) => `${call.name} ${call.arguments}`).join("\n");
    const end = cut_short ? { status: "degraded", code: cut_short } : { status: "completed" };
    const tokens = `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`;
    this.#end(this.#model, end, { Reply: message.content, "Asks for": calls, Tokens: tokens });
    this.#model = null;
  }

  on_model_failed({ step, code, message, retry_in }) {
    const row = this.#model ?? this.#begin("model", "model", { hint: `step ${step}` });
    const layer = MODEL_LAYERS.has(code) ? MODEL_LAYERS.get(code) : "model";
    const status = code === "cancelled" ? code : "failed";
    this.#end(row, { status, code, layer, backoff: retry_in }, { Why: message, Reply: null });
    this.#model = null;
  }

  on_call_started({ call_id, tool, key, args, attempt, window_ms, effect, serves, instead_of }) {
    const role = !serves ? "tool" : tool.endsWith(".undo") ? "undo" : "check";
    const hint = attempt > 1 ? `try ${attempt}` : instead_of && `for ${instead_of}`;
    const facts = { Arguments: serves ? null : args, Effect: effect, Call: call_id, Key: key };
    const row = this.#begin(role, tool, { hint, window: window_ms / 1000, facts });
    if (!this.#tries.has(call_id)) this.#tries.set(call_id, []);
    this.#tries.get(call_id).push(row);
    if (!serves) this.effects.set(key, row);
  }

  on_call_progress({ call_id, message }) {
    this.#set(this.#lastTry(call_id), {}, { Progress: message });
  }

  on_child_started({ call_id, task_id }) {
    this.#set(this.#lastTry(call_id), { child: task_id });
  }

  on_child_ended({ usage }) {
    this.tokens += usage.input_tokens + usage.output_tokens;
  }

  on_try_failed({ call_id, code, outcome, stage, abandoned }) {
    const row = this.#lastTry(call_id);
    if (!row) return;
    const status = code === "cancelled" ? code : "failed";
    const left = abandoned ? "Some of its work would not stop." : null;
    this.#end(row, { status, code, layer: stage, outcome }, { Abandoned: left });
  }

  on_call_retrying({ call_id, error, retry_in }) {
    this.#explain(call_id, error);
    this.#set(this.#lastTry(call_id), { backoff: retry_in });
  }

  on_call_ended({ record, shown, at }) {
    const { call_id, tool, status, error, source, value } = record;
    if (this.awaiting?.call_id === call_id) this.#endWait(at, "cancelled");
    const explained = error && this.#explain(call_id, error);
    const told = shown === value || shown === error?.message ? null : shown;
    const facts = { Result: value, "The model read": told, Printed: record.printed };
    facts.Traceback = record.trace;
    const last = this.#lastTry(call_id);
    if (this.#open.has(last) && !(error && value === null)) {
      this.#end(last, { status, source }, facts);
    } else if (explained && !source) {
      this.#set(last, {}, facts);
    } else {
      // No try gave this: it was refused, stopped between tries, or answered from elsewhere.
      const fields = { status, source, code: error?.code, layer: error?.stage };
      const row = this.#open.has(last) ? last : this.#begin("tool", tool);
      this.#end(row, fields, { Why: error?.message, Arguments: record.args, ...facts });
    }
  }

  on_effect_settled({ key, outcome, by, note }) {
    const row = this.effects.get(key);
    this.#set(row, { outcome }, { Settled: `${outcome}, says the ${by}`, Note: note });
  }

  on_approval_asked(event) {
    const facts = { Arguments: event.args, Call: event.call_id, Expires: timeOf(event.expires_at) };
    this.#wait = this.#begin("approval", event.tool, { hint: "approval", asked: event.at, facts });
    this.awaiting = event;
  }

  on_approval_decided({ at, decision, by, note }) {
    this.#endWait(at, decision, { By: by, Note: note });
  }

  on_attempt_started({ attempt, reason, message, to_start }) {
    this.#interrupt(this.#time);
    const from = to_start ? "the start" : "the last finished step";
    this.#mark(`Attempt ${attempt}`, words(reason), { Why: message, From: from });
  }

  on_task_suspended({ message }) {
    this.#interrupt(this.#time);
    this.#gap = this.#begin("gap", "Suspended", { facts: { Why: message } });
  }

  on_task_resumed({ owner, tools }, before) {
    if (tools) {
      const wait = this.#begin("gap", "In the queue", { from: before });
      return this.#end(wait, { status: "completed" }, { "Taken by": owner });
    }
    if (!this.#gap) {
      this.#interrupt(before);
      const facts = { Why: "The runtime stopped at some time after the event before this." };
      this.#gap = this.#begin("gap", "Runtime lost", { from: before, facts });
    }
    this.#end(this.#gap, { status: "suspended", code: "resumed" }, { "Resumed by": owner });
    this.#gap = null;
  }

  on_compacted({ summary, characters_before }) {
    this.#mark("Compacted", count(characters_before, "character"), { Summary: summary });
  }

  on_loop_blocked({ tool, where, blocked_ms }) {
    this.#mark("Loop blocked", duration(blocked_ms / 1000), { Tool: tool, Where: where });
  }

  on_task_stopping(event) {
    this.#stop(event);
    this.#mark("Stopping", event.undo ? "checks, then undos" : "checks", {
      Why: event.stop.message,
    });
  }

  on_task_ended(event) {
    this.#stop(event);
    this.ended = event;
    this.took = this.#time;
    this.residue = event.residue;
    this.settling = event.settling;
    if (!this.settling) this.#finish();
  }

  on_residue_changed({ residue }) {
    this.residue = residue;
    if (this.settling) this.#finish();
    this.settling = false;
  }

  on_task_late(event) {
    this.late = event;
  }

  #finish() {
    this.#interrupt(this.#time);
    this.length = this.#time;
  }

  #stop(event) {
    this.#endWait(event.at, "cancelled");
    this.stopped = event;
    const model = this.rows.findLast((row) => row.kind === "model");
    if (model?.code === "cancelled" && !model.layer) this.#set(model, { layer: event.stop.layer });
  }

  /** Gives an error to the latest try that it can be about, and says whether there was one. */
  #explain(callId, { code, stage, message }) {
    const row = this.#tries.get(callId)?.findLast((it) => it.code === code && !it.facts.Why);
    this.#set(row, { layer: stage }, { Why: message });
    return row !== undefined;
  }

  #endWait(at, status, facts) {
    if (!this.awaiting) return;
    const waited = at - this.awaiting.at;
    this.#end(this.#wait, { status, waited }, facts);
    this.#paused += waited;
    this.awaiting = this.#wait = null;
  }

  /** Ends the rows that no event will end. A wait for a person outlasts its runtime. */
  #interrupt(to) {
    for (const row of this.#open) {
      if (row !== this.#wait) this.#end(row, { to, status: "cancelled", code: "interrupted" });
    }
    this.#model = null;
  }

  #lastTry(callId) {
    return this.#tries.get(callId)?.at(-1);
  }

  #mark(name, note, facts) {
    this.#end(this.#begin("mark", name, { note }), { status: "none" }, facts);
  }

  #begin(kind, name, fields) {
    const row = { place: this.rows.length, kind, name, from: this.#time, facts: {}, ...fields };
    this.rows.push(row);
    this.#open.add(row);
    this.changed.add(row);
    return row;
  }

  #end(row, fields, facts) {
    this.#open.delete(row);
    this.#set(row, { to: this.#time, ...fields }, facts);
  }

  #set(row, fields, facts) {
    if (!row) return;
    Object.assign(row, fields);
    Object.assign(row.facts, facts);
    this.changed.add(row);
  }
}
