// Keeps a page's live regions fresh while it is visible, and says how old they are.

import { patch } from "./patch.js";
import { askForPage, describe } from "./server.js";

const RETRY_MS = 3000;
// A slow server is asked less often, so that open tabs do not keep it slow.
const REST_PER_WAIT = 3;

/** `followers` are async functions that fetch further parts of the page in each round. */
export function keepFresh(main, followers) {
  const indicator = new Freshness(document.querySelector("#freshness"));
  let timer;
  let busy = false;

  async function round() {
    clearTimeout(timer);
    if (busy || document.hidden) return;
    busy = true;
    const began = performance.now();
    let rest = RETRY_MS;
    try {
      const fresh = await askForPage(main.dataset.refreshUrl ?? location.href);
      // Output first, so that a job is never shown as ended with its last lines missing.
      for (const follow of followers) await follow();
      for (const region of main.querySelectorAll("[data-live]")) {
        const replacement = fresh.getElementById(region.id);
        if (replacement) patch(region, replacement);
      }
      document.title = fresh.title;
      indicator.succeeded();
      rest = Number(fresh.querySelector("main").dataset.refreshMs);
      rest = Math.max(rest, Math.min(REST_PER_WAIT * (performance.now() - began), 30_000));
    } catch (error) {
      indicator.failed(error);
    }
    busy = false;
    timer = setTimeout(round, rest);
  }

  document.addEventListener("visibilitychange", round);
  timer = setTimeout(round, Number(main.dataset.refreshMs));
}

class Freshness {
  #element;
  #status;
  #updated = Date.now();

  constructor(element) {
    this.#element = element;
    this.succeeded();
    setInterval(() => this.#showAge(), 1000);
  }

  succeeded() {
    this.#updated = Date.now();
    this.#show("good", "Live");
  }

  failed(error) {
    this.#show("bad", describe(error), error.status === 401);
  }

  #show(tone, status, signedOut = false) {
    this.#showAge();
    if (status === this.#status) return; // a screen reader announces each change
    this.#status = status;
    this.#element.className = `freshness ${tone}`;
    const label = this.#element.querySelector("[role=status]");
    label.replaceChildren(status);
    if (signedOut) {
      const href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
      label.append(". ", Object.assign(document.createElement("a"), { href, text: "Sign in" }));
    }
  }

  #showAge() {
    const age = this.#element.querySelector("[data-age]").firstChild;
    const text = `updated ${ago((Date.now() - this.#updated) / 1000)}`;
    if (age.data !== text) age.data = text;
  }
}

function ago(seconds) {
  if (seconds < 4) return "just now";
  if (seconds < 60) return `${Math.floor(seconds)} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return `${Math.floor(seconds / 3600)} h ago`;
}
