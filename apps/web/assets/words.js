// Figures as people read them.

export const whole = (number) => Math.round(number).toLocaleString('en');

export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? '' : 's'}`;

export const percent = (share) => `${Math.floor(100 * share)}%`;

export const range = ([begin, end]) => `${begin}:${end}`;

export function milliseconds(ms) {
  if (ms >= 1000) return `${(ms / 1000).toFixed(1)} s`;
  return `${ms.toFixed(ms < 100 ? 1 : 0)} ms`;
}

export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB'];
  const power = units.findLastIndex((_, i) => bytes >= 1024 ** i);
  return power > 0 ? `${(bytes / 1024 ** power).toFixed(1)} ${units[power]}` : `${bytes} B`;
}
