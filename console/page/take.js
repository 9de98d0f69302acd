// The panel beside the matrix: what is on air, what is selected, and the buttons to take and to undo.

import { call } from "./api.js";
import { sourceName } from "./condition.js";
import { button, el, setAttributes, setText } from "./dom.js";
import { Monitor } from "./monitor.js";

const TAKE_TIMEOUT_MS = 35_000;

export class TakePanel {
  title = el("h2.label");
  onAir = { monitor: new Monitor(), name: el("span.label") };
  next = { monitor: new Monitor(), name: el("span.label") };
  backupName = el("span.label");
  dropBackup = button("Remove", () => this.change({ ...this.selection, backup: null }));
  backup = el("div.backup", this.backupName, this.dropBackup);
  message = setAttributes(el("p.message"), { role: "status" });
  takeButton = button("Take", () => this.take());
  undoButton = button("Undo", () => this.send("undo", this.facility.last_take.id));
  lastTake = el("span");
  element = el(
    "aside.take.panel",
    this.title,
    el("figure.on-air", this.onAir.monitor.element, el("figcaption", el("b", "On air"), this.onAir.name)),
    el("figure.next", this.next.monitor.element, el("figcaption", el("b", "Next"), this.next.name)),
    this.backup,
    this.message,
    this.takeButton,
    el("div.undo", this.undoButton, this.lastTake),
  );

  facility = null;
  /** The key of the destination that it shows, which outlasts a take. */
  destinationKey = null;
  /** The ids of the `main` and the `backup` that a take would give it. */
  selection = null;
  /** The server's account of how two formats differ, and the pair that it is about. */
  difference = { pair: "", text: "" };
  failure = "";
  isSending = false;

  constructor(onChange) {
    this.onChange = onChange;
    this.takeButton.classList.add("primary");
  }

  /** The other input stays as it is, so that no take drops a backup unnoticed. */
  select(source, { key, route }, asBackup) {
    const kept = key === this.destinationKey && this.selection;
    const { main, backup } = kept || { main: route.source?.flow, backup: route.backup?.flow };
    this.destinationKey = key;
    if (asBackup && main && main !== source.id) this.change({ main, backup: source.id });
    else this.change({ main: source.id, backup: backup === source.id && main !== backup ? null : backup });
  }

  deselect() {
    this.change(null);
  }

  change(selection) {
    this.selection = selection;
    this.failure = "";
    this.onChange();
  }

  /** `main` or `backup`, if the take would newly make the source that. */
  roleOf({ id }, { key, route }) {
    if (key !== this.destinationKey || !this.selection) return null;
    if (id === this.selection.main && id !== route.source?.flow) return "main";
    return id === this.selection.backup && id !== route.backup?.flow ? "backup" : null;
  }

  update(facility, misfitOf) {
    this.facility = facility;
    const destination = facility.flows.find((flow) => flow.key === this.destinationKey && flow.route);
    if (!destination) this.selection = null;
    const { route } = destination ?? {};
    const { main, backup } = this.selection ?? {};
    const nameOf = (id) => sourceName(facility, id && { flow: id });
    const playing = { main: route?.source, backup: route?.backup }[route?.on_air];
    setText(this.title, destination?.label ?? "No destination selected");
    this.onAir.monitor.show(destination, "The destination");
    setText(this.onAir.name, route && facility.isCurrent && !route.is_switching ? sourceName(facility, playing) : "");
    this.next.monitor.show(facility.byId.get(main), "Select a source");
    setText(this.next.name, main ? nameOf(main) : "");
    this.backup.hidden = !backup;
    setText(this.backupName, `Backup: ${nameOf(backup)}`);

    const obstacle = this.selection && this.obstacle(destination, misfitOf);
    const isNew = this.selection && (main !== route.source?.flow || (backup ?? null) !== (route.backup?.flow ?? null));
    const isStopped = isNew && facility.byId.get(main)?.condition.isStopped;
    const scheduled = route?.scheduled.length && "A scheduled take will change this destination again.";
    const caution = isStopped ? "This source delivers nothing at present." : scheduled;
    setText(this.message, this.failure || obstacle || caution || "");
    const canSend = facility.isCurrent && !this.isSending;
    this.takeButton.disabled = !canSend || !isNew || !!obstacle;

    const last = facility.last_take;
    const change = last && [last.before, last.after].map((feed) => describeFeed(facility, feed)).join(" → ");
    this.undoButton.disabled = !canSend || !last;
    setText(this.lastTake, last ? `${nameOf(last.destination)}: ${change}` : "No take to undo");
  }

  /** Why the selection cannot be taken, if it cannot. */
  obstacle(destination, misfitOf) {
    const { byId, hosts, changes_every_node } = this.facility;
    const { main, backup } = this.selection;
    for (const source of [byId.get(main), byId.get(backup)].filter(Boolean)) {
      const misfit = misfitOf(source, destination);
      if (misfit === "format") return `${source.label} does not fit${this.differenceOf(source, destination)}.`;
      if (misfit === "loop") return `That would be a loop: ${source.label} carries this destination's own media.`;
      if (misfit) return `${source.host} keeps ${source.label} from other hosts.`;
    }
    if (destination.state === "gone") return `${destination.host} does not answer.`;
    if (changes_every_node || hosts.some((host) => host.is_local && host.name === destination.host)) return null;
    return `To change routes on ${destination.host}, start the console with --node and --token-file.`;
  }

  differenceOf(...flows) {
    const pair = flows.map((flow) => `${flow.key} ${flow.media}`).join();
    if (pair !== this.difference.pair) {
      const difference = (this.difference = { pair, text: "" });
      const show = (text) => {
        difference.text = text ? `: ${text}` : "";
        this.onChange();
      };
      call("difference", flows.map(({ host, id }) => ({ host, id }))).then(show, () => {});
    }
    return this.difference.text;
  }

  take() {
    if (this.takeButton.disabled) return;
    const { id } = this.facility.flows.find((flow) => flow.key === this.destinationKey);
    this.send("take", { destination: id, source: this.selection.main, backup: this.selection.backup });
  }

  async send(name, body) {
    const sent = this.selection;
    this.isSending = true;
    this.change(sent);
    try {
      await call(name, body, TAKE_TIMEOUT_MS);
      if (this.selection === sent) this.selection = null;
    } catch (error) {
      this.failure = `The ${name} failed: ${error.message}.`;
    }
    this.isSending = false;
    this.onChange();
  }
}

function describeFeed(facility, { source, backup }) {
  return sourceName(facility, source) + (backup ? ` (backup ${sourceName(facility, backup)})` : "");
}
