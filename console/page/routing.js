// The Routing view: sources against destinations. Choosing a cell changes nothing until the take.

import { UNKNOWN, searchable } from "./condition.js";
import { EmptyState, el, matcher, searchBox } from "./dom.js";
import { Matrix } from "./matrix.js";
import { TakePanel } from "./take.js";

const KINDS = ["video", "audio", "data"];
const HINT = "Arrows move · Space selects · with Shift, as the backup · Ctrl+Enter takes";
const NO_NODE = [
  "Routing needs a node",
  "Start one on this host, or open the console on another host's node:",
  "grainline node\ngrainline console --node HOST:7440 --token-file token",
];
const NO_ROUTES = [
  "No destinations yet",
  "A destination is a flow that a node fills from any source. Make one from a source, or in a format:",
  "grainline route Monitor 'Camera 1'\ngrainline route --create Programme --video 1080p50",
];
const NO_MATCH = ["Nothing matches", "Try fewer words, or press Escape to clear a search."];

/** Whether a flow is the destination, or is filled from it. */
function leadsBack(facility, id, destination, seen = new Set()) {
  if (id === destination.id) return true;
  const route = facility.byId.get(id)?.route;
  if (!route || seen.has(id)) return false;
  seen.add(id);
  return [route.source, route.backup].some((input) => input && leadsBack(facility, input.flow, destination, seen));
}

/** Why a source cannot be taken to a destination: `format`, `loop` or `withheld`; or null if it can. */
function misfitOf(facility, source, destination) {
  if (source.format === null || source.format !== destination.format) return "format";
  if (leadsBack(facility, source.id, destination)) return "loop";
  return source.is_withheld && source.host !== destination.host ? "withheld" : null;
}

function routeCondition({ route, condition }) {
  if (condition.isStopped) return condition;
  if (route.is_switching) return { word: "Switching", level: "warning" };
  if (route.on_air === "nothing") return { word: "Nothing on air", level: "fault" };
  if (route.on_air === "backup") return { word: "Backup on air", level: "warning" };
  return condition.level === "good" ? { word: "Main on air", level: "good" } : condition;
}

export class Routing {
  sourceSearch = searchBox("Search sources", () => this.update(this.facility));
  destinationSearch = searchBox("Search destinations", () => this.update(this.facility));
  matrix = new Matrix({
    corner: [el("span", "Destinations →"), el("span", "Sources ↓")],
    describe: (row, column) => this.describe(row.flow, column.flow),
    choose: (row, column, asBackup) => this.panel.select(row.flow, column.flow, asBackup),
  });
  panel = new TakePanel(() => this.update(this.facility));
  empty = new EmptyState();
  toolbar = el("div.toolbar", this.sourceSearch, this.destinationSearch, el("span.note", HINT));
  element = el("section.routing", this.toolbar, this.matrix.element, this.empty.element, this.panel.element);
  facility = null;

  constructor() {
    this.matrix.element.setAttribute("aria-label", "Sources against destinations");
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        this.panel.take();
      } else if (event.key === "Escape" && event.target.type !== "search") {
        this.panel.deselect();
      } else if (event.key === "ArrowDown" && event.target.type === "search") {
        this.matrix.element.focus();
      }
    });
  }

  update(facility) {
    this.facility = facility;
    const find = (search, isWanted) => {
      const matches = matcher(search.value);
      const flows = facility.flows.filter((flow) => flow.kind && isWanted(flow) && matches(searchable(flow)));
      // Not by health, so that nothing moves under the pointer.
      return flows.sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) || +!!a.route - +!!b.route);
    };
    const heading = (conditionOf) => (flow) => ({
      key: flow.key,
      label: flow.label,
      detail: `${flow.host} · ${flow.media}`,
      condition: facility.isCurrent ? conditionOf(flow) : UNKNOWN,
      flow,
    });
    const sources = find(this.sourceSearch, (flow) => facility.byId.get(flow.id) === flow);
    const destinations = find(this.destinationSearch, (flow) => flow.route);
    const nothingToRoute = !facility.has_node ? NO_NODE : facility.routes.length ? null : NO_ROUTES;
    const emptiness = nothingToRoute ?? (sources.length && destinations.length ? null : NO_MATCH);
    this.empty.show(emptiness);
    this.matrix.element.hidden = !!emptiness;
    this.toolbar.hidden = this.panel.element.hidden = !!nothingToRoute;
    this.panel.update(facility, (source, destination) => misfitOf(facility, source, destination));
    this.matrix.update(sources.map(heading((flow) => flow.condition)), destinations.map(heading(routeCondition)));
  }

  describe(source, destination) {
    const { route } = destination;
    const misfit = misfitOf(this.facility, source, destination);
    const selected = this.panel.roleOf(source, destination);
    if (selected) return misfit ? { text: "Does not fit", look: "refused" } : { text: `Next ${selected}`, look: "next" };
    const isMain = route.source?.flow === source.id;
    const isBackup = route.backup?.flow === source.id;
    if (isMain || isBackup) {
      // One flow is both when it comes by two network paths.
      const role = isBackup && (!isMain || route.on_air === "backup") ? "backup" : "main";
      const name = { main: "Main", backup: "Backup" }[role];
      const isKnown = this.facility.isCurrent && destination.state !== "gone" && !route.is_switching;
      if (isKnown && route.on_air === role) return { text: `${name} · on air`, look: "on-air" };
      const isDown = isKnown && (role === "main" ? route.source_fault : route.backup_fault);
      return isDown ? { text: `${name} · down`, look: "down" } : { text: name, look: "standby" };
    }
    const text = { format: "no fit", loop: "loop", withheld: "withheld" }[misfit];
    return text ? { text, look: "misfit" } : { text: "", look: "free" };
  }
}
