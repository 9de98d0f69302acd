// Keeps the page in step with the server, and shows the view that the address names.

import { Locked, call, signIn } from "./api.js";
import { annotate, isTroubled } from "./condition.js";
import { EmptyState, el, setAttributes, setBadge, setText } from "./dom.js";
import { FlowPage } from "./flow.js";
import { Hosts } from "./hosts.js";
import { setConnected } from "./monitor.js";
import { Routing } from "./routing.js";
import { clockTime, count } from "./units.js";
import { Wall } from "./wall.js";

const POLL_MS = 250;
/** The server has something new every second, so silence for this long is a fault. */
const SILENT_AFTER_MS = 5000;
const LOCKED = [
  "This browser has not been let in",
  "Open the newest link that the console has printed in its terminal. Each link works once.",
  "grainline console",
];
const WAITING = ["Connecting…", "The console has not answered yet."];

/** @returns {any} */
const find = (selector) => document.querySelector(selector);
const tabs = [...find("nav").children];
const views = { flows: new Wall(), flow: new FlowPage(), routing: new Routing(), hosts: new Hosts() };
const notice = new EmptyState();
const badges = [el("span.badge"), el("span.badge")];
find("#summary").append(...badges);

/** What had the focus as each view was left, so that Escape returns to the tile that was opened. */
const focusIn = new Map();

let facility = null;
let heardAt = 0;
/** Why the last call failed, if it did. */
let failure = null;

/** Why what the page shows is out of date, as a heading and a remedy; or null. */
function alarm() {
  if (!facility) return null;
  const since = `Nothing here is live. Last heard at ${clockTime(facility.receivedAt)}.`;
  if (failure instanceof Locked) return ["The console has restarted", `${since} Open the link that it has printed.`];
  if (failure || performance.now() - heardAt > SILENT_AFTER_MS) {
    return ["No connection to the console", `${since} Check that grainline console is running.`];
  }
  const what = facility.has_node ? "The node does not answer" : "The flows cannot be listed";
  return facility.fault && [what, `Nothing here is live: ${facility.fault}`];
}

function drawBar(tab, trouble) {
  for (const link of tabs) setAttributes(link, { "aria-current": link.hash === `#/${tab}` ? "page" : null });
  const flows = facility && !trouble ? facility.flows : [];
  const troubled = flows.filter(isTroubled);
  const live = flows.filter((flow) => flow.condition.level === "good");
  const level = troubled.some((flow) => flow.condition.level === "fault") ? "fault" : "warning";
  setBadge(badges[0], { word: troubled.length ? `${count(troubled.length)} in trouble` : "", level });
  setBadge(badges[1], { word: live.length ? `${count(live.length)} live` : "", level: "good" });
  find("#alarm").hidden = !trouble;
  [...find("#alarm").children].forEach((part, nth) => setText(part, trouble?.[nth] ?? ""));
  setText(find("title"), `${trouble ? "Not live · " : troubled.length ? `(${troubled.length}) ` : ""}Grainline`);
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function draw() {
  const [, tab = "flows", key] = location.hash.match(/^#\/(flows|routing|hosts)(?:\/(.+))?$/) ?? [];
  const trouble = alarm();
  drawBar(tab, trouble);
  const view = facility ? views[tab === "flows" && key ? "flow" : tab] : notice;
  const isNew = find("main").firstChild !== view.element;
  if (isNew) {
    focusIn.set(find("main").firstChild, document.activeElement);
    find("main").replaceChildren(view.element);
  }
  if (!facility) return notice.show(failure instanceof Locked ? LOCKED : WAITING);
  facility.isCurrent = !trouble;
  setConnected(!trouble);
  view.update(facility, key && decoded(key));
  if (isNew) (find("[role=grid]") ?? focusIn.get(view.element)?.closest(".tile"))?.focus();
}

async function poll() {
  const hadFailed = !!failure;
  // After a restart, the server's versions are not those that the page has seen.
  const news = await call("facility", failure ? 0 : facility?.version ?? 0).then(
    (answer) => ((failure = null), answer),
    (error) => ((failure = error), null),
  );
  setTimeout(poll, failure ? 4 * POLL_MS : POLL_MS);
  if (news) {
    facility = annotate({ ...news, receivedAt: Date.now() });
    heardAt = performance.now();
  }
  if (news || failure || hadFailed) draw();
}

function tick() {
  setText(find("#clock"), clockTime(Date.now()));
  if (facility?.isCurrent && alarm()) draw();
}

function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.type === "search") return;
  const tab = tabs.find((link) => link.dataset.key === event.key);
  const startsAtWall = event.key.startsWith("Arrow") && event.target === document.body && find(".tile");
  if (tab) tab.click();
  else if (event.key === "Escape") find(".back")?.click();
  else if (event.key === "/") find("input")?.select();
  else if (startsAtWall) startsAtWall.focus();
  else return;
  event.preventDefault();
}

document.addEventListener("keydown", press);
document.addEventListener("visibilitychange", tick);
window.addEventListener("hashchange", () => signIn().then(draw));
setInterval(tick, 250);
signIn().then(poll);
