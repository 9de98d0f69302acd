// The Hosts and links view: three tables, of hosts, of links and of recent events.

import { UNKNOWN, isTroubled } from "./condition.js";
import { EmptyState, KeyedList, el, setAttributes, setBadge, setText } from "./dom.js";
import { NOTHING, bitRate, clockTime, count, span } from "./units.js";

const NO_NODE = [
  "This host has no node",
  "Nodes that share a token find each other, and are then listed here. Start one on each host:",
  "grainline node --listen 0.0.0.0:7440 --token-file token",
];
const LINK_STATES = {
  up: { word: "Up", level: "good" },
  connecting: { word: "Connecting", level: "warning" },
  broken: { word: "Broken", level: "fault" },
};

class Table {
  /** `numbers` are the headings of the columns that are aligned right. */
  constructor(title, headings, numbers, whenEmpty) {
    const cell = (tag, heading) => el(numbers.includes(heading) ? `${tag}.number` : tag);
    const head = headings.map((heading) => Object.assign(cell("th", heading), { textContent: heading }));
    this.rows = new KeyedList(el("tbody"), () => row(headings.map((heading) => cell("td", heading))));
    this.table = el("table", el("thead", el("tr", ...head)), this.rows.element);
    this.note = el("p.note", whenEmpty);
    this.element = el(`div.panel.${title.split(" ").pop().toLowerCase()}`, el("h2", title), this.table, this.note);
  }

  /** Each has a `key`, perhaps a `level`, and `cells` that are texts or conditions. */
  update(rows) {
    this.rows.update(rows);
    this.table.hidden = !rows.length;
    this.note.hidden = !!rows.length;
  }
}

function row(cells) {
  const element = el("tr", ...cells);
  const update = (item) => {
    setAttributes(element, { "data-level": item.level ?? null });
    item.cells.forEach((value, nth) => {
      if (value.word) setBadge(cells[nth].firstChild ?? cells[nth].appendChild(el("span.badge")), value);
      else setText(cells[nth], value);
    });
  };
  return { element, update };
}

function hostRow(host, facility) {
  const flows = facility.flows.filter((flow) => flow.host === host.name);
  const state = host.is_gone ? { word: "Gone", level: "fault" } : { word: "Up", level: "good" };
  const numbers = [flows, flows.filter(isTroubled), flows.filter((flow) => flow.route)].map((some) => count(some.length));
  const address = host.address ?? "the console's node";
  return { key: host.name, cells: [host.name, facility.isCurrent ? state : UNKNOWN, address, ...numbers] };
}

function linkRow(link, nth, facility) {
  const isSlow = link.state === "up" && link.available_bps !== null;
  const state = isSlow ? { word: "Too slow", level: "warning" } : LINK_STATES[link.state] ?? UNKNOWN;
  const remark = isSlow ? `It carries only ${bitRate(link.available_bps)}` : link.reason ?? "";
  const times = [link.round_trip_ns, link.clock_offset_ns].map((time) => span(time === null ? null : time / 1e6));
  const figures = [count(link.flows), bitRate(link.needed_bps), ...times];
  const shown = facility.isCurrent ? figures : figures.map(() => NOTHING);
  const cells = [`${link.from} → ${link.to}`, facility.isCurrent ? state : UNKNOWN, link.carrier ?? NOTHING];
  return { key: nth, cells: [...cells, ...shown, remark] };
}

export class Hosts {
  hosts = new Table(
    "Hosts",
    ["Name", "State", "Address", "Flows", "In trouble", "Routes"],
    ["Flows", "In trouble", "Routes"],
    "The node has not answered yet.",
  );
  links = new Table(
    "Links",
    ["From → to", "State", "Carrier", "Flows", "Rate", "Round trip", "Clock offset", ""],
    ["Flows", "Rate", "Round trip", "Clock offset"],
    "No media crosses the network. A link appears when a route or a reader takes a flow from another host.",
  );
  events = new Table("Recent events", ["Time", "Host", "What happened"], [], "Nothing has happened yet.");
  empty = new EmptyState();
  element = el("section.network", el("div", this.empty.element, this.hosts.element, this.links.element), this.events.element);
  /** Each event's time of day, which would waver if it were worked out again from its age. */
  times = new Map();

  update(facility) {
    this.empty.show(facility.has_node ? null : NO_NODE);
    this.hosts.element.hidden = this.links.element.hidden = !facility.has_node;
    this.hosts.update(facility.hosts.map((host) => hostRow(host, facility)));
    this.links.update(facility.links.map((link, nth) => linkRow(link, nth, facility)));
    const events = facility.events.map(({ host, stamp, text, age, is_warning }) => {
      const key = `${stamp} ${host} ${text}`;
      const time = this.times.get(key) ?? clockTime(facility.receivedAt - age * 1000);
      return { key, level: is_warning ? "warning" : null, cells: [time, host, text] };
    });
    this.times = new Map(events.map(({ key, cells }) => [key, cells[0]]));
    this.events.update(events);
  }
}
