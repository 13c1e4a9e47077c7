// Turns the totals of successive overviews into rates and percentiles.

/** How many seconds of history are kept. */
export const KEPT = 300;
const HISTOGRAMS = /** @type {const} */ (["queue_time", "handler_time", "commit_time"]);

/** @typedef {Omit<TypeMetrics, "agent_type" | "is_registered">} Figures */
/** @typedef {{time: number, seconds: number, types: Map<string, Figures>}} Point What has happened in so many seconds. */

/** @type {Point[]} */
const points = [];
/** The last totals of each type on each worker. @type {Map<string, TypeMetrics>} */
let before = new Map();
let lastTime = 0;

/** @returns {Figures} */
function nothing() {
  const [queue_time, handler_time, commit_time] = HISTOGRAMS.map(() => ({ counts: [] }));
  return { residents: 0, busy: 0, queued: 0, delivered: 0, failed: 0, queue_time, handler_time, commit_time };
}

/**
 * Adds the gauges of `now`, and what its counters have gained since `then`.
 * @param {Figures} sum
 * @param {Figures} now
 * @param {Figures} then
 */
function add(sum, now, then = nothing()) {
  for (const name of /** @type {const} */ (["residents", "busy", "queued"])) sum[name] += now[name];
  for (const name of /** @type {const} */ (["delivered", "failed"])) sum[name] += now[name] - then[name];
  for (const name of HISTOGRAMS) {
    const gain = (/** @type {number} */ count, /** @type {number} */ n) => count - (then[name].counts[n] ?? 0);
    now[name].counts.map(gain).forEach((count, n) => (sum[name].counts[n] = (sum[name].counts[n] ?? 0) + count));
  }
  return sum;
}

/** @param {Overview} overview */
export function record({ workers, time }) {
  if (time <= lastTime) return;
  const [types, now] = [new Map(), new Map()];
  for (const worker of workers) {
    for (const totals of worker.types) {
      const key = `${worker.id} ${totals.agent_type}`;
      now.set(key, totals);
      // A worker that is new here has gained nothing that is known to be recent.
      types.set(totals.agent_type, add(types.get(totals.agent_type) ?? nothing(), totals, before.get(key) ?? totals));
    }
  }
  points.push({ time, seconds: lastTime ? time - lastTime : 0, types });
  [before, lastTime] = [now, time];
  while (points[0].time < time - KEPT) points.shift();
}

/**
 * Each point's figures, for one type or for all.
 * @param {string} [type]
 */
export function series(type) {
  return points.map(({ time, seconds, types }) => {
    const chosen = [...types].filter(([name]) => !type || name === type);
    return { time, seconds, ...chosen.reduce((sum, [, figures]) => add(sum, figures), nothing()) };
  });
}

/**
 * The gauges of now, and the counts of the last few seconds.
 * @param {string} [type]
 */
export function lately(type) {
  const last = series(type).filter((point) => point.time > lastTime - 10);
  const { residents, busy, queued } = last.at(-1) ?? nothing();
  const seconds = last.reduce((sum, point) => sum + point.seconds, 0);
  return { ...last.reduce((sum, point) => add(sum, point), nothing()), residents, busy, queued, seconds };
}

/**
 * @param {number} count
 * @param {number} seconds
 */
export const rate = (count, seconds) => (seconds ? count / seconds : undefined);

/**
 * The time below which this share of a histogram lies, unless it is empty.
 * @param {Histogram} histogram
 * @param {number} share
 * @param {number[]} bounds
 */
export function percentile({ counts }, share, bounds) {
  let left = share * counts.reduce((sum, count) => sum + count, 0);
  for (const [n, count] of counts.entries()) {
    const low = bounds[n - 1] ?? 0;
    if (count > 0 && left <= count) return low + ((bounds[n] ?? low) - low) * (left / count);
    left -= count;
  }
  return undefined;
}
