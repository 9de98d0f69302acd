// Asks each host for the pictures and levels of the monitors that are in view, and for no others.

import { call } from "./api.js";

/** Levels come at every step. */
const STEP_MS = 100;
const PICTURE_INTERVAL_MS = 500;
/** In one call. Pictures beyond this wait a step, which also spreads the work of drawing them. */
const MAX_PICTURES = 20;
const MAX_METERS = 44;

const inView = new Set();
/** A host has one call at a time, so a slow one delays only its own flows. */
const busyHosts = new Set();

export function setInView(monitor, isInView) {
  if (isInView) inView.add(monitor);
  else inView.delete(monitor);
}

async function ask(host, monitors) {
  busyHosts.add(host);
  const askedAt = performance.now();
  const flows = monitors.map((monitor) => monitor.flow);
  const requests = monitors.map(({ flow, isLarge }) => ({ id: flow.id, large: isLarge }));
  monitors.forEach((monitor) => (monitor.askedAt = askedAt));
  try {
    const previews = await call("previews", { host, flows: requests }).catch((error) =>
      flows.map(() => ({ error: error.message })),
    );
    await Promise.all(monitors.map((monitor, nth) => monitor.receive(flows[nth], previews[nth], askedAt)));
  } finally {
    busyHosts.delete(host);
  }
}

function step() {
  if (document.hidden) return;
  const now = performance.now();
  const byHost = new Map();
  for (const monitor of [...inView].sort((a, b) => a.askedAt - b.askedAt)) {
    monitor.refresh();
    if (!monitor.wantsPreview() || busyHosts.has(monitor.flow.host)) continue;
    const { host, kind } = monitor.flow;
    if (kind === "video" && now - monitor.askedAt < PICTURE_INTERVAL_MS - STEP_MS / 4) continue;
    if (!byHost.has(host)) byHost.set(host, { video: [], audio: [] });
    byHost.get(host)[kind].push(monitor);
  }
  for (const [host, { video, audio }] of byHost) {
    ask(host, [...audio.slice(0, MAX_METERS), ...video.slice(0, MAX_PICTURES)]);
  }
}

setInterval(step, STEP_MS);
// Before the old pictures of a tab that was hidden are painted again.
document.addEventListener("visibilitychange", step);
