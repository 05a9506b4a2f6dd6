// Adds a job's output to its page as it arrives. The server cuts it only between characters.

import { ask } from "./server.js";

const MAX_CHARS = 512 * 1024;
const NEAR_END_PX = 24;

/** Returns a function that fetches and shows whatever is new. */
export function followOutput(pre) {
  // One text node, edited in place, keeps the reader's selection.
  pre.normalize();
  const text = pre.firstChild ?? pre.appendChild(new Text());
  const cutNote = document.querySelector("#output-cut");
  let { attempt, offset } = pre.dataset;
  pre.scrollTop = pre.scrollHeight;

  return async () => {
    if (pre.hasAttribute("data-complete")) return;
    const response = await ask(`${pre.dataset.url}?${new URLSearchParams({ attempt, offset })}`);
    const tail = await response.json();
    const following = pre.scrollHeight - pre.scrollTop - pre.clientHeight < NEAR_END_PX;
    // Someone who is reading further up keeps their place. The rest waits until they come down.
    const displaces = tail.cut || text.length + tail.text.length > MAX_CHARS;
    if (displaces && !following && tail.attempt === Number(attempt)) return;

    if (tail.restarts) {
      text.data = "";
      cutNote.hidden = !tail.cut;
    } else if (tail.overwrites_line) {
      text.deleteData(text.data.lastIndexOf("\n") + 1, text.length);
    }
    text.appendData(tail.text);
    if (text.length > MAX_CHARS) {
      const excess = text.length - MAX_CHARS / 2;
      text.deleteData(0, excess + text.substringData(excess, 1024).indexOf("\n") + 1);
      cutNote.hidden = false;
    }
    if (following && tail.text) pre.scrollTop = pre.scrollHeight;
    ({ attempt, next_offset: offset } = tail);
    pre.toggleAttribute("data-complete", tail.complete);
  };
}
