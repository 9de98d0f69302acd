// One flow's picture or meters. They look live only while new media keeps arriving in this page.

import { el, setAttributes, setText } from "./dom.js";
import { Meters } from "./meters.js";
import { setInView } from "./previews.js";
import { span } from "./units.js";

/** Media is old after this long, or longer if a flow's grains are far apart. */
const OLD_AFTER_MS = 2000;

const monitorOf = new WeakMap();
const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) monitorOf.get(target).setInView(isIntersecting);
});

let isConnected = false;

/** Says whether what the page knows of the facility is up to date. */
export function setConnected(connected) {
  isConnected = connected;
}

export class Monitor {
  headline = el("strong");
  detail = el("span");
  element = el("div.monitor", el("div.notice", this.headline, this.detail));
  flow = null;
  /** What it says while it has no flow. */
  placeholder = "";
  /** A canvas or meters, once there is something to draw. */
  canvas = null;
  meters = null;
  /** By `performance.now()`: the last request, and the commit of what is drawn. */
  askedAt = -Infinity;
  committedAt = null;
  error = null;
  isInView = false;

  constructor({ isLarge = false } = {}) {
    this.isLarge = isLarge;
    monitorOf.set(this.element, this);
    observer.observe(this.element);
  }

  remove() {
    observer.unobserve(this.element);
    this.setInView(false);
  }

  setInView(isInView) {
    this.isInView = isInView;
    setInView(this, isInView);
    if (!isInView) this.clear();
    this.refresh();
  }

  show(flow, placeholder = "") {
    if (flow?.key !== this.flow?.key || flow?.media !== this.flow?.media) this.clear();
    this.flow = flow;
    this.placeholder = placeholder;
    this.refresh();
  }

  clear() {
    this.canvas?.remove();
    this.meters?.element.remove();
    this.canvas = this.meters = this.committedAt = this.error = null;
    this.askedAt = -Infinity;
  }

  wantsPreview() {
    const { kind, state, is_withheld } = this.flow ?? {};
    const isReadable = ["live", "stalled", "writerless"].includes(state) && !is_withheld;
    const isMoving = state === "live" || (kind === "video" && !this.canvas);
    return isConnected && isReadable && isMoving && ["video", "audio"].includes(kind);
  }

  /** Takes the answer to a request for `flow` that was made at `askedAt`. */
  async receive(flow, { jpeg, peaks, age_ms, error }, askedAt) {
    const picture = jpeg && (await decode(jpeg));
    if (!this.isInView || flow.key !== this.flow?.key) return;
    this.error = picture || peaks ? null : error ?? "its host sent no picture";
    if (!this.error) this.committedAt = askedAt - age_ms;
    if (picture) this.draw(picture);
    if (peaks) this.showLevels(peaks);
    this.refresh();
  }

  draw(picture) {
    if (!this.canvas) this.element.prepend((this.canvas = el("canvas")));
    setAttributes(this.canvas, { width: picture.width, height: picture.height });
    this.canvas.getContext("2d", { alpha: false }).drawImage(picture, 0, 0);
  }

  showLevels(peaks) {
    if (!this.meters) this.element.prepend((this.meters = new Meters()).element);
    this.meters.show(peaks);
  }

  refresh() {
    const [look, headline = "", detail = ""] = this.appearance();
    setAttributes(this.element, { "data-look": look });
    setText(this.headline, headline);
    setText(this.detail, detail);
    if (look !== "live") this.meters?.clear();
  }

  /** How it looks (`live`, `blank`, `old` or `stopped`), and what it says instead of media. */
  appearance() {
    const { flow } = this;
    if (!flow) return ["blank", "", this.placeholder];
    if (!isConnected) return ["old", "Not live", "No connection"];
    const { word, why, level, isStopped } = flow.condition;
    if (isStopped) return [level === "idle" ? "blank" : "stopped", word, why];
    if (flow.kind === "data") return ["blank", "Data", flow.media];
    if (flow.is_withheld) return ["blank", "Withheld", "Its host keeps it from the others"];
    const noun = flow.kind === "audio" ? "sound" : "picture";
    const age = this.committedAt === null ? null : performance.now() - this.committedAt;
    // One failed look, as when a frame is overwritten, is no news while the last picture is fresh.
    if (age !== null && age < OLD_AFTER_MS + 2000 / flow.rate) return ["live"];
    if (this.error) return ["old", `No ${noun}`, this.error];
    if (age === null) return ["blank"];
    // In whole seconds, so that a browser that is behind need not paint it again at every step.
    return ["old", "Not live", `No new ${noun} for ${span(Math.round(age / 1000) * 1000)}`];
  }
}

/** Gives null for what is no JPEG. A blob would be slower, since it passes through another process. */
function decode(base64) {
  return new Promise((resolve) => {
    const image = new Image();
    image.onload = () => resolve(image);
    image.onerror = () => resolve(null);
    image.src = `data:image/jpeg;base64,${base64}`;
  });
}
