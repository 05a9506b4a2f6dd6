// Reminds an admin of the steps that are left. The server sends nothing once there are none.

import { askForPage } from "./server.js";

const place = document.querySelector("#first-steps");

try {
  place.replaceChildren(...(await askForPage("/setup/reminder")).body.children);
} catch {
  place.replaceChildren(Object.assign(document.createElement("a"), { href: "/setup", text: "First steps" }));
}
