// One flow's page: a larger picture, its particulars, its last minutes and its definition.

import { call } from "./api.js";
import { UNKNOWN, sourceName } from "./condition.js";
import { EmptyState, KeyedList, el, setAttributes, setBadge, setText } from "./dom.js";
import { Monitor } from "./monitor.js";
import { Plot } from "./plot.js";
import { count, span } from "./units.js";

const NO_SUCH_FLOW = ["No host has this flow", "It comes back here if its writer does. Press Escape to see all flows."];

function fact() {
  const [term, value] = [el("dt"), el("dd")];
  const update = ({ key, text }) => {
    setText(term, key);
    setText(value, text);
  };
  return { element: el("div", term, value), update };
}

function factsOf(flow, facility) {
  const { route } = flow;
  const counters = facility.isCurrent ? flow.counters : null;
  const input = (role, source, fault) =>
    source && [sourceName(facility, source), route.on_air === role && "on air", fault].filter(Boolean).join(" · ");
  const feeds = facility.routes.filter(({ source, backup }) => [source?.flow, backup?.flow].includes(flow.id));
  const facts = {
    Format: flow.media,
    Host: flow.host + (flow.is_replica ? " (a replica)" : ""),
    Group: flow.group,
    Latency: span(counters?.latency_ms),
    Lost: count(counters?.lost),
    Source: input("main", route?.source, route?.source_fault),
    Backup: input("backup", route?.backup, route?.backup_fault),
    "Routed to": feeds.map((feed) => feed.label).join(", "),
    Id: flow.id,
  };
  return Object.entries(facts).flatMap(([key, text]) => (text ? [{ key, text }] : []));
}

function indented(json) {
  try {
    return JSON.stringify(JSON.parse(json), null, 2);
  } catch {
    return json;
  }
}

export class FlowPage {
  title = el("h1.label");
  badge = el("span.badge");
  monitor = new Monitor({ isLarge: true });
  facts = new KeyedList(el("dl.facts.panel"), fact);
  definition = setAttributes(el("pre"), { tabindex: 0, "aria-label": "Definition" });
  plots = [
    new Plot("Latency", "latency_ms", span),
    new Plot("Delivered each second", "rate", count),
    new Plot("Lost", "lost", count),
  ];
  content = el(
    "div.content",
    this.monitor.element,
    el("div.particulars", this.facts.element, el("div.definition.panel", el("h2", "Definition"), this.definition)),
    el("div.plots", ...this.plots.map((plot) => plot.element)),
  );
  empty = new EmptyState();
  back = setAttributes(el("a.back", "← Flows"), { href: "#/flows" });
  element = el("section.flow", el("div.toolbar", this.back, this.title, this.badge), this.content, this.empty.element);
  key = null;
  isAsking = false;

  update(facility, key) {
    if (key !== this.key) this.showDetails({ definition: "", history: [] });
    this.key = key;
    const flow = facility.flows.find((one) => one.key === key);
    this.empty.show(flow ? null : NO_SUCH_FLOW);
    this.content.hidden = this.badge.hidden = !flow;
    this.monitor.show(flow);
    setText(this.title, flow?.label ?? "");
    if (!flow) return;
    setBadge(this.badge, facility.isCurrent ? flow.condition : UNKNOWN);
    this.facts.update(factsOf(flow, facility));
    if (!this.isAsking) this.askForDetails(flow);
  }

  async askForDetails({ key, host, id }) {
    this.isAsking = true;
    // The plots say "now", so they are emptied rather than left to grow old.
    const unknown = { definition: this.definition.textContent, history: [] };
    const details = await call("flow", { host, id }).catch(() => unknown);
    this.isAsking = false;
    if (key === this.key) this.showDetails(details);
  }

  showDetails({ definition, history }) {
    setText(this.definition, indented(definition));
    this.plots.forEach((plot) => plot.update(history));
  }
}
