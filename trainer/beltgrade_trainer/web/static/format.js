// Numbers and times as people read them. Times are in the browser's zone, and name it.

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const NONE = "–";

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { day: "numeric", month: "short" };
const timeFormat = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (seconds) => (seconds == null ? NONE : format.format(seconds * 1000));
};

export const clock = timeFormat(CLOCK);
export const zonedClock = timeFormat({ ...CLOCK, timeZoneName: "short" });
export const day = timeFormat(DAY);
export const time = timeFormat({ ...CLOCK, second: "2-digit", timeZoneName: "short" });
export const moment = timeFormat({ ...DAY, year: "numeric", ...CLOCK, second: "2-digit", timeZoneName: "short" });

const numberFormats = [];

export function number(value, digits = 0) {
  if (value == null) return NONE;
  numberFormats[digits] ??= new Intl.NumberFormat("en-GB", {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
  return numberFormats[digits].format(value);
}

export const withUnit = (value, unit, digits = 0) => (value == null ? NONE : `${number(value, digits)} ${unit}`);
export const percent = (share, digits = 1) => (share == null ? NONE : `${number(100 * share, digits)}%`);
export const count = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;
export const metres = (mm) => (mm == null ? NONE : withUnit(mm / 1000, "m", mm < 100000 ? 1 : 0));

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 10) return `${number(seconds, 1)} s`;
  if (seconds < 90) return `${number(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.round(minutes / 1440)} days`;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** "camera_stalled" becomes "Camera stalled". For the service's own words, not for names. */
export const words = (code) => sentence(code.replace(/_/g, " "));

const UNITS = { mm: "mm", mm2: "mm²", px: "px", percent: "%" };

/** "length_mm" becomes ["length", "mm"]. */
export function measured(name) {
  const [, what, unit] = name.match(/^(.+)_(mm2?|px|percent)$/) ?? [null, name];
  return [words(what).toLowerCase(), UNITS[unit]];
}

/** Any limits in a text, such as "length_mm<4.5", become "length under 4.5 mm". */
export const inWords = (text) => text.replace(/(\w+)([<>])(-?[\d.]*\d)/g, (_, name, side, value) => {
  const [what, unit] = measured(name);
  return [what, side === "<" ? "under" : "over", value, unit].filter(Boolean).join(" ");
});

/** A date with its offset, as in "2027-01-31T06:00+05:30", which is the same moment everywhere. */
export function withOffset(date) {
  const minutes = -date.getTimezoneOffset();
  return `${localInput(date)}${minutes < 0 ? "-" : "+"}${new Date(Math.abs(minutes) * 60000).toISOString().slice(11, 16)}`;
}

/** A date as <input type="datetime-local"> spells it. */
export function localInput(date) {
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
}
