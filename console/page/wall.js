// The Flows view: a tile for every flow, with the troubled ones first.

import { UNKNOWN, compareHealth, isTroubled, pathOf, searchable, sourceName } from "./condition.js";
import { EmptyState, KeyedList, el, matcher, searchBox, setAttributes, setBadge, setText } from "./dom.js";
import { Monitor } from "./monitor.js";
import { NOTHING, count, counted, span } from "./units.js";

const NO_FLOWS = [
  "No flows yet",
  "A flow appears here as soon as a program writes it. To try it, write colour bars or play a file:",
  "grainline write --video 1080p50 --label Bars\ngrainline play --loop clip.mp4",
];

/** In rem: a tile's least and greatest width, what it and its gap add to a picture's height, and the wall's margins. */
const SIZES = { narrowest: 18, widest: 36, caption: 6.7, margins: 6 };

/** The fewest columns with which all tiles are in view, so that a few flows fill a screen too. */
function columnsFor(tiles, { clientWidth, clientHeight }) {
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const [width, height] = [clientWidth / rem, clientHeight / rem - SIZES.margins];
  const most = Math.max(1, Math.floor(width / SIZES.narrowest));
  const fits = (columns) => Math.ceil(tiles / columns) * (((width / columns - 2) * 9) / 16 + SIZES.caption) <= height;
  let columns = Math.min(most, Math.ceil(width / SIZES.widest));
  while (columns < most && !fits(columns)) columns++;
  return columns;
}

class Tile {
  monitor = new Monitor();
  label = el("span.label");
  badge = el("span.badge");
  media = el("span");
  host = el("span.label");
  origin = el("span.label");
  figures = el("span.figures");
  element = el(
    "a.tile",
    this.monitor.element,
    el("div.line.title", this.label, this.badge),
    el("div.line", this.media, this.host),
    el("div.line", this.figures, this.origin),
  );

  update({ flow, facility }) {
    const { route, counters } = flow;
    const condition = facility.isCurrent ? flow.condition : UNKNOWN;
    const figures = counters && facility.isCurrent && `${span(counters.latency_ms)} · ${count(counters.lost)} lost`;
    const source = route?.source && sourceName(facility, route.on_air === "backup" ? route.backup : route.source);
    setAttributes(this.element, { href: pathOf(flow), title: flow.label, "data-level": condition.level });
    this.monitor.show(flow);
    setText(this.label, flow.label);
    setBadge(this.badge, condition);
    setText(this.media, flow.media ?? NOTHING);
    setText(this.host, flow.host);
    setText(this.figures, figures || NOTHING);
    setText(this.origin, source ? `← ${source}` : flow.is_replica ? "replica" : "");
  }

  remove() {
    this.monitor.remove();
  }
}

export class Wall {
  search = searchBox("Search by label, host, format or state", () => this.update(this.facility));
  shown = el("span.note");
  tiles = new KeyedList(el("div.wall"), () => new Tile());
  empty = new EmptyState();
  toolbar = el("div.toolbar", this.search, this.shown);
  element = el("section.flows", this.toolbar, this.tiles.element, this.empty.element);
  facility = null;
  columns = 1;

  constructor() {
    new ResizeObserver(() => this.arrange()).observe(this.element);
    this.element.addEventListener("keydown", (event) => this.moveFocus(event));
  }

  update(facility) {
    this.facility = facility;
    const matches = matcher(this.search.value);
    const flows = facility.flows.filter((flow) => matches(searchable(flow)));
    flows.sort((a, b) => (isTroubled(a) || isTroubled(b) ? compareHealth(a, b) : 0));
    this.arrange();
    this.tiles.update(flows.map((flow) => ({ key: flow.key, flow, facility })));

    const all = counted(facility.flows.length, "flow");
    const where = facility.has_node ? "" : " in this host's domain. Start grainline node to see the other hosts.";
    setText(this.shown, (this.search.value ? `${count(flows.length)} of ${all}` : all) + where);
    const noMatch = ["No flow matches", "Try fewer words, or press Escape to clear the search."];
    this.empty.show(flows.length ? null : facility.flows.length ? noMatch : NO_FLOWS);
  }

  /** By all flows, so that tiles keep their size during a search. */
  arrange() {
    this.columns = columnsFor(this.facility?.flows.length ?? 0, this.element.parentElement ?? this.element);
    this.tiles.element.style.setProperty("--columns", this.columns);
  }

  moveFocus(event) {
    const [tiles, columns] = [[...this.tiles.element.children], this.columns];
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const leavesSearch = event.target === this.search && ["ArrowDown", "Enter"].includes(event.key);
    const from = tiles.indexOf(event.target);
    if (event.altKey || !(leavesSearch || (step && from >= 0))) return;
    event.preventDefault();
    tiles[leavesSearch ? 0 : from + step]?.focus();
  }
}
