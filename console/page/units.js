// Numbers as people read them.

export const NOTHING = "–";

const round = (number) => number.toFixed(Math.abs(number) < 9.95 ? 1 : 0).replace("-", "−");
const whole = new Intl.NumberFormat("en");
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export function span(milliseconds) {
  if (milliseconds == null) return NOTHING;
  const size = Math.abs(milliseconds);
  if (size < 0.9995) return `${Math.round(milliseconds * 1000)} µs`.replace("-", "−");
  if (size < 999.5) return `${round(milliseconds)} ms`;
  if (size < 120_000) return `${round(milliseconds / 1000)} s`;
  if (size < 7_200_000) return `${round(milliseconds / 60_000)} min`;
  return `${round(milliseconds / 3_600_000)} h`;
}

export function bitRate(bits) {
  if (bits == null) return NOTHING;
  return bits < 999.5e6 ? `${round(bits / 1e6)} Mbit/s` : `${round(bits / 1e9)} Gbit/s`;
}

export function count(number) {
  return number == null ? NOTHING : whole.format(Math.round(number));
}

export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function clockTime(milliseconds) {
  return timeOfDay.format(milliseconds);
}

/** Orders "Camera 2" before "Camera 10". */
export const compareText = new Intl.Collator("en", { numeric: true }).compare;
