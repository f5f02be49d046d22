// Numbers, written as the text report writes them.

const SECOND = 1e9;
const UNMEASURED = '-';

/** @type {(number: number, step: number, units: string[]) => string} */
function scaled(number, step, units) {
  let [value, unit] = [number, 0];
  while (value >= 999.5 && unit < units.length - 1) {
    value /= step;
    unit += 1;
  }
  return value.toFixed(unit === 0 ? 0 : Number(value < 99.95) + Number(value < 9.995)) + units[unit];
}

/** @type {(size: number) => string} */
function bytes(size) {
  return (size < 0 ? '-' : '') + scaled(Math.abs(size), 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB', ' PiB', ' EiB']);
}

/** @type {(change: number) => string} */
function signedBytes(change) {
  return (change > 0 ? '+' : '') + bytes(change);
}

/** @type {(bytesPerSecond: number) => string} */
function perMinute(bytesPerSecond) {
  return `${bytes(bytesPerSecond * 60)}/min`;
}

/** @type {(number: number) => string} */
function count(number) {
  return number < 100_000 ? String(number) : scaled(number, 1000, ['', 'k', 'M', 'G', 'T', 'P', 'E']);
}

/** @type {(number: number, noun: string) => string} */
function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? '' : noun.endsWith('s') ? 'es' : 's'}`;
}

/** @type {(part: number, whole: number) => string} */
function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * A figure with `~` before it if it is an estimate.
 * @type {(value: number | null, exact: boolean, write?: (value: number) => string) => string}
 */
function marked(value, exact, write = bytes) {
  return value === null ? UNMEASURED : write(value).replace(/^[+-]?/, exact ? '$&' : '$&~');
}

/** @type {Record<string, number>} */
const TIME_UNITS = { d: 86_400, h: 3600, m: 60, s: 1 };

/**
 * A time since the trace began, in a form that `--from` and `parseTime` take: `0.25s`, `12.5s`, `3m5s`, `2h10m`.
 * @type {(ns: number) => string}
 */
function clock(ns) {
  if (ns < 59.95 * SECOND) return `${Number((ns / SECOND).toFixed(ns < SECOND ? 3 : 1))}s`;
  let [rest, text] = [Math.round(ns / SECOND), ''];
  for (const [unit, seconds] of Object.entries(TIME_UNITS)) {
    if (rest >= seconds) text += Math.floor(rest / seconds) + unit;
    rest %= seconds;
  }
  return text;
}

/** @type {(text: string) => number | null} */
function parseTime(text) {
  const squeezed = text.replaceAll(' ', '');
  if (!/^(\d+(\.\d+)?(ms|[dhms]))*(\d+(\.\d+)?)?$/.test(squeezed) || !squeezed) return null;
  const parts = [...squeezed.matchAll(/([\d.]+)(ms|[dhms]?)/g)];
  return sum(parts.map(([, number, unit]) => Number(number) * (unit === 'ms' ? 0.001 : TIME_UNITS[unit || 's']) * SECOND));
}

/** @type {(span: Span) => string} */
function spanText([from, to]) {
  return `${clock(from)} to ${clock(to)}`;
}

/** @type {(numbers: number[]) => number} */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** @type {(pids: number[]) => string} */
function pidsText(pids) {
  const named = pids.slice(0, 6).join(', ');
  return `${pids.length === 1 ? 'pid' : 'pids'} ${named}${pids.length > 6 ? ` and ${pids.length - 6} more` : ''}`;
}

/**
 * A command line without the directories of its paths, which would hide the script's name in a narrow column.
 * @type {(command: string) => string}
 */
function briefCommand(command) {
  return command.replace(/(^| )\/\S+\/(?=[^\s/])/g, '$1…/');
}
