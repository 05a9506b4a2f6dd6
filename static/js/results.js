// Fills in a job's results, and again whenever the live page shows it in a new state.

import { askForPage } from "./server.js";

const state = document.querySelector("#job-files-state");
let latest = 0;

async function load() {
  const turn = ++latest;
  // On a failure the link that is there already leads to the page that says why.
  const page = await askForPage(state.dataset.url, { signal: null }).catch(() => null);
  if (page && turn === latest) document.querySelector("#results").replaceWith(page.querySelector("#results"));
}

new MutationObserver(load).observe(state, { attributeFilter: ["data-state"] });
load();
