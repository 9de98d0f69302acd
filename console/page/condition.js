// Joins the server's flows and routes, and says in a word how each flow is doing.

import { compareText } from "./units.js";

/** From worst to best. */
const LEVELS = ["fault", "warning", "good", "idle"];

/** The states in which no media moves: a word, and what is behind it. */
const STOPPED = {
  stalled: ["Stalled", "Its writer has stopped committing"],
  writerless: ["No writer", "Start the program that writes it"],
  damaged: ["Damaged", "Restart its writer to replace it"],
  gone: ["Host gone", "Its node has stopped answering"],
  ended: ["Ended", "It has left its domain"],
};

export const UNKNOWN = { word: "Unknown", level: "idle" };

function conditionOf({ state, route, is_losing }) {
  if (route && !route.source && state !== "gone") {
    return { word: "No source", level: "idle", why: "Take one in Routing", isStopped: true };
  }
  if (state !== "live") {
    const [word, why] = STOPPED[state];
    const fault = route?.destination_fault ?? (route?.source_fault && `Its source ${route.source_fault}`);
    return { word, level: "fault", why: (state !== "gone" && fault) || why, isStopped: true };
  }
  if (route?.on_air === "backup") return { word: "On backup", level: "warning" };
  if (is_losing) return { word: "Losing", level: "warning" };
  if (route?.backup && route.backup_fault) return { word: "Backup down", level: "warning" };
  return { word: "Live", level: "good" };
}

export function isTroubled(flow) {
  return ["fault", "warning"].includes(flow.condition.level);
}

export function compareHealth(a, b) {
  return LEVELS.indexOf(a.condition.level) - LEVELS.indexOf(b.condition.level);
}

/** Gives each flow its `key`, `route` and `condition`, and puts the flows in order of their labels. */
export function annotate(facility) {
  const routes = new Map(facility.routes.map((route) => [`${route.destination}/${route.host}`, route]));
  facility.byId = new Map();
  for (const flow of facility.flows) {
    flow.key = `${flow.id}/${flow.host}`;
    flow.route = routes.get(flow.key);
    flow.condition = conditionOf(flow);
    // Of the hosts that have one id, the healthiest stands for it, and an original before a replica.
    const rival = facility.byId.get(flow.id);
    if (!rival || (compareHealth(flow, rival) || rival.is_replica - flow.is_replica) > 0) {
      facility.byId.set(flow.id, flow);
    }
  }
  facility.flows.sort((a, b) => compareText(a.label, b.label) || compareText(a.key, b.key));
  return facility;
}

/** What to call a route's source, which no host may have. */
export function sourceName(facility, source) {
  return source ? facility.byId.get(source.flow)?.label ?? source.name ?? source.flow : "nothing";
}

/** The texts that a search looks through. */
export function searchable(flow) {
  return [flow.label, flow.group, flow.host, flow.media, flow.kind, flow.condition.word, flow.id];
}

export function pathOf(flow) {
  return `#/flows/${encodeURIComponent(flow.key)}`;
}
