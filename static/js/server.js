// Requests from an open page. The header gets a bare answer, and a 401 in place of a redirect.

const TIMEOUT_MS = 15_000;

export class Refused extends Error {
  constructor(status) {
    super(`The server answered ${status}.`);
    this.status = status;
  }
}

export async function ask(url, options = {}) {
  const response = await fetch(url, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
  });
  if (!response.ok) throw new Refused(response.status);
  return response;
}

export async function askForPage(url, options) {
  const response = await ask(url, options);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

export function describe(error) {
  if (!(error instanceof Refused)) return "Server unreachable";
  if (error.status === 401) return "Session ended";
  return error.status >= 500 ? "Server unavailable" : "Cannot update";
}
