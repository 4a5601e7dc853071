// Figures as analysis/wording.py writes them, so that a script never contradicts the page.

// Python rounds an exact tie to the even digit, and toFixed rounds it up.
function fixed(value, digits) {
  const isTie = (value * 2 ** (digits + 1)) % 2 === 1, scale = 10 ** digits;
  return (isTie ? 2 * Math.round(value * scale / 2) / scale : value).toFixed(digits);
}

const whole = (value) => fixed(value, 0).replace(/\B(?=(\d{3})+$)/g, ",");
const percent = (share) => `${fixed(share * 100, 1)}%`;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((a, b) => a + b, 0);

function number(value) {
  if (value >= 99.95) return whole(value);
  return fixed(value, value >= 9.995 ? 1 : value >= 0.1 || !value ? 2 : 3);
}

// As sampling_error in tracing/profile.py.
function samplingError(hits, samples) {
  const z = 1.959964, share = hits / samples, weight = z * z / samples;
  const centre = (share + weight / 2) / (1 + weight);
  return Math.abs(centre - share) + z * Math.sqrt(share * (1 - share) / samples + weight / samples / 4) / (1 + weight);
}
