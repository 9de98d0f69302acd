// Peak meters, one for each channel, from −60 to 0 dBFS.

import { el, setAttributes, setText } from "./dom.js";

const FLOOR_DB = -60;
const MARKS_DB = [0, -9, -18, -30, -45, -60];
/** A peak falls slowly enough to be seen. */
const FALL_DB_A_MS = 20 / 1700;

const signed = (number) => String(number).replace("-", "−");
const height = (decibels) => Math.min(1, Math.max(0, 1 - decibels / FLOOR_DB));

export class Meters {
  bars = el("div.bars");
  reading = el("span.reading");
  element = el("div.meters", el("div.scale", ...MARKS_DB.map(mark)), this.bars, this.reading);
  levels = [];
  shownAt = 0;

  show(peaks) {
    const now = performance.now();
    const fall = (now - this.shownAt) * FALL_DB_A_MS;
    this.shownAt = now;
    this.levels = peaks.map((peak, channel) => Math.max(peak, (this.levels[channel] ?? peak) - fall));
    if (this.bars.children.length !== peaks.length) {
      this.bars.replaceChildren(...peaks.map(() => el("div.bar", el("i"))));
    }
    this.levels.forEach((level, channel) => {
      this.bars.children[channel].firstChild.style.clipPath = `inset(${100 - 100 * height(level)}% 0 0)`;
    });
    const loudest = Math.max(...this.levels);
    setText(this.reading, loudest > FLOOR_DB ? `${signed(Math.round(loudest))} dBFS` : "silent");
  }

  clear() {
    this.levels = [];
    for (const bar of this.bars.children) bar.firstChild.style.clipPath = "inset(100% 0 0)";
    setText(this.reading, "");
  }
}

function mark(decibels) {
  const line = el("span", signed(decibels));
  line.style.bottom = `${100 * height(decibels)}%`;
  return setAttributes(line, { "aria-hidden": true });
}
