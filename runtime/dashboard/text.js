// Words and numbers for people.

const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const INVISIBLE = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

const TONES = {
  good: ["completed", "approved", "closed", "done", "undone"],
  live: ["running", "starting", "settling"],
  warn: [
    "awaiting_approval",
    "needs_review",
    "degraded",
    "refused",
    "suspended",
    "denied",
    "expired",
    "recovering",
    "restarting",
    "stopping",
  ],
  dim: ["cancelled", "off", "none", "stopped"],
};

function toneOf(status) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "bad";
}

function escaped(character) {
  const units = character.split("").map((unit) => unit.charCodeAt(0).toString(16));
  return units.map((unit) => `\\u${unit.padStart(4, "0")}`).join("");
}

/** Spells out control characters, and those that reorder the text around them. */
function harmless(text) {
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, escaped);
}

/** Spells out all that cannot be seen. In JSON this is exact, as a real backslash is doubled. */
function revealed(json) {
  return json.replace(INVISIBLE, escaped);
}

function brief(text, limit = 200) {
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}

function words(name) {
  return name.replaceAll("_", " ");
}

function number(value) {
  return value.toLocaleString("en");
}

function count(many, noun) {
  return `${number(many)} ${noun}${many === 1 ? "" : "s"}`;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

function timeOf(unix) {
  const date = new Date(unix * 1000);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : { dateStyle: "medium" };
  return date.toLocaleString(undefined, { ...day, timeStyle: "medium", hourCycle: "h23" });
}
