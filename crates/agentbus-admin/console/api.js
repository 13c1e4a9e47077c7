// Calls the API, and makes the console's own addresses.

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {Params} params */
function query(params) {
  const given = Object.entries(params).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} screen
 * @param {Params} params
 */
export function href(screen, params = {}) {
  return `#/${screen}${query(params)}`;
}

/** @param {string} path */
export function apiUrl(path) {
  return new URL(`../api/${path}`, import.meta.url).href;
}

/**
 * Keeps all digits of an integer that is too long for a number.
 * @param {string} _
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function exactly(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source;
  return isRounded ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options) {
  const response = await fetch(apiUrl(path), options).catch(() => {
    throw new ApiError(0, "The service does not answer.");
  });
  const isJson = response.headers.get("content-type")?.includes("json");
  const answer = isJson ? JSON.parse(await response.text(), exactly) : undefined;
  if (response.ok || answer?.faults) return answer;
  throw new ApiError(response.status, answer?.error ?? `The service has answered with ${response.status}.`);
}

/**
 * @param {string} path
 * @param {Params} params
 * @returns {Promise<any>}
 */
export function get(path, params = {}) {
  return call(path + query(params), { signal: AbortSignal.timeout(30_000) });
}

/**
 * As `get`, but it gives nothing for what does not exist.
 * @param {string} path
 * @param {Params} params
 */
export function find(path, params = {}) {
  return get(path, params).catch((error) => (error.status === 404 ? undefined : Promise.reject(error)));
}

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<any>}
 */
export function post(path, body) {
  return call(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
}
