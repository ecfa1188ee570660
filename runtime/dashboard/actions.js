// All that a person can do. Each is a dialog that is built once and never refreshed, so a decision
// is about what it shows, whatever happens to the lists behind it.

const NAME_KEY = "heeler name";

/** `choices` maps a button's label to its class and to what it does. */
function ask(title, body, choices) {
  if (document.querySelector("dialog")) return;
  const failure = el("p.bad", { role: "alert" });
  const choose = (act) => async (click) => {
    if (click.detail > 1) return; // the rest of the double click that opened this
    buttons.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      const doubt = error.status === 0 ? " This may or may not have been recorded." : "";
      patch(failure, error.message + doubt);
      buttons.disabled = false;
    }
  };
  const buttons = el(
    "fieldset",
    Object.entries(choices).map(([label, [look, act]]) =>
      el(`button.${look}`, { onclick: choose(act) }, label),
    ),
  );
  const dialog = el(
    "dialog",
    { "aria-labelledby": "question", onclose: () => dialog.remove() },
    // Focus begins here, so that a held Enter key presses nothing.
    el("h2", { id: "question", tabindex: -1, autofocus: "" }, title),
    body,
    failure,
    el("footer", el("button", { onclick: () => dialog.close() }, "Close"), buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** In full: what a person decides on must not be cut short. */
function argumentsOf(args) {
  const json = JSON.stringify(args, null, 2);
  const shown = revealed(json);
  const warning = "These arguments hold invisible characters, shown here as \\u escapes.";
  return [el("pre.exact", shown), shown !== json && el("p.warn", warning)];
}

function askApproval({ task_id, call_id, tool, args, agent, user, expires_at }) {
  const by = el("input", { value: sessionStorage.getItem(NAME_KEY) });
  const note = el("input");
  const decide = (verdict) => () => {
    sessionStorage.setItem(NAME_KEY, by.value);
    const decision = { call: call_id, by: by.value || undefined, note: note.value };
    return post(taskPath(task_id, verdict), decision);
  };
  const body = [
    argumentsOf(args),
    facts({ Agent: agent, User: user, Call: call_id, Expires: timeOf(expires_at) }),
    el("label", "Your name", by),
    el("label", "Note (the model reads that of a denial)", note),
  ];
  ask(`Approve ${tool}?`, body, {
    Deny: ["danger", decide("/deny")],
    Approve: ["primary", decide("/approve")],
  });
}

function isEffect(left) {
  return ["unknown_effect", "standing_effect", "pending_undo"].includes(left.kind);
}

function askResolution(taskId, left, args) {
  const note = el("input");
  const settle = (outcome) => [
    "plain",
    () => post(taskPath(taskId, "/resolve"), { call: left.call_id, outcome, note: note.value }),
  ];
  const body = [
    el("p", left.message),
    args && argumentsOf(args),
    facts({ Call: left.call_id, Key: left.key }),
    el("p.dim", "This runs nothing. It puts on record what you have found."),
    el("label", "Note", note),
  ];
  ask(`What became of ${left.tool}?`, body, {
    ...(left.kind !== "standing_effect" && { "It never happened": settle("none") }),
    "It was taken back": settle("undone"),
    "It happened, and stands": settle("done"),
  });
}

/** A list of tasks has no residue in it, so this fetches the task and asks about its first. */
async function askFirstResolution(taskId) {
  try {
    const task = await get(taskPath(taskId));
    const left = task.residue.find(isEffect);
    if (!left) return ask("Nothing is left to resolve", [], {});
    askResolution(taskId, left, task.calls.find((call) => call.call_id === left.call_id)?.args);
  } catch (error) {
    ask("The task could not be read", el("p.bad", error.message), {});
  }
}

function askCancel(taskId, prompt) {
  const undo = el("select");
  undo.append(
    new Option("Do as its agent says (undo, by default)", ""),
    new Option("Undo them", "true"),
    new Option("Leave them standing", "false"),
  );
  const body = [facts({ Task: taskId, Input: brief(prompt) }), el("label", "Its effects", undo)];
  const cancel = () =>
    post(taskPath(taskId, "/cancel"), undo.value ? { undo: undo.value === "true" } : {});
  ask("Cancel this task?", body, { "Cancel the task": ["danger", cancel] });
}

function askNewTask(agents) {
  const agent = el(
    "select",
    agents.map(({ name }) => el("option", { value: name }, name)),
  );
  const input = el("textarea", { rows: 5 });
  // The same text keeps its key, so that to press again after a lost answer starts no second task.
  const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  let key = newKey();
  agent.oninput = input.oninput = () => (key = newKey());
  const submit = async () => {
    const task = { agent: agent.value, input: input.value };
    const { id } = await post("v1/tasks", task, { "Idempotency-Key": key });
    location.hash = taskLink(id).hash;
  };
  const body = [el("label", "Agent", agent), el("label", "Input", input)];
  ask("New task", body, { Submit: ["primary", submit] });
}
