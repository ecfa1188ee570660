// Signs in, follows the address, and keeps the panes going while somebody can see them.

const tasks = new TaskList();
const inbox = new Inbox();
const system = new SystemPane();
const pollers = [tasks.poller, inbox.poller, ...system.pollers];
let shown = null;
let locked = false;

function refresh() {
  for (const part of [...pollers, shown]) {
    if (locked || document.hidden) part?.stop();
    else part?.start();
  }
}

function signIn(token) {
  if (!/^[ -~]+$/.test(token)) return lock("A token has only ASCII characters.");
  sessionStorage.setItem(TOKEN_KEY, token);
  locked = false;
  refresh();
}

function lock(why) {
  sessionStorage.removeItem(TOKEN_KEY);
  locked = true;
  refresh();
  document.querySelector("dialog")?.close();
  patch(byId("refusal"), why);
  showBoard(false);
  byId("token").focus();
}

function showBoard(visible) {
  byId("sign-in").hidden = visible;
  for (const id of ["board", "load", "connection", "new-task"]) byId(id).hidden = !visible;
  byId("sign-out").hidden = !sessionStorage.getItem(TOKEN_KEY);
}

function fromAddress(pattern) {
  try {
    return decodeURIComponent(pattern.exec(location.hash)?.[1] ?? "");
  } catch {
    return ""; // a stray percent sign
  }
}

function route() {
  if (location.hash.startsWith("#token=")) {
    const token = fromAddress(/^#token=(.*)/);
    history.replaceState(null, "", location.pathname + location.search);
    signIn(token);
  }
  const id = fromAddress(/^#\/tasks\/(\w.*)/);
  shown?.stop();
  shown = id ? new TaskPane(id, byId("task")) : null;
  tasks.select(id);
  if (!shown) byId("task").replaceChildren(el("p.empty", "Pick a task to see its calls."));
  else if (!locked && !document.hidden) shown.start();
}

daemon.addEventListener("answered", () => locked || showBoard(true));
daemon.addEventListener("changed", refresh);
daemon.addEventListener("unauthorized", () => {
  if (!locked) lock(sessionStorage.getItem(TOKEN_KEY) && "The daemon does not accept that token.");
});
daemon.addEventListener("trouble", () => {
  const [trouble] = troubles.values();
  byId("connection").className = `state ${trouble ? "bad" : "is-good"}`;
  patch(byId("connection"), trouble ? `${trouble} Trying again.` : "Live");
  byId("connection").hidden = locked && !trouble;
  byId("board").classList.toggle("stale", Boolean(trouble));
});

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
  byId("token").value = "";
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload(); // which also forgets all that was shown
};
byId("new-task").onclick = () => askNewTask(system.agents);
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", () => {
  route();
  byId("task").focus(); // past the rest of the list, and into view in a narrow window
});

route();
refresh();
