// Keeps the preview in step with a form for a new job, and that form in step with its script.

import { patch } from "./patch.js";
import { askForPage, describe } from "./server.js";

const PAUSE_MS = 300;
const MAX_SCRIPT_BYTES = 1024 * 1024;

export function previewAsTyped(form) {
  const { script, file, script_name: scriptName, idempotency_key: key } = form.elements;
  const status = form.querySelector("#preview-status");
  let timer;
  let latest = 0;

  async function update() {
    const turn = ++latest;
    const body = new FormData(form);
    body.set("preview", "1");
    try {
      const fresh = await askForPage(form.action, { method: "POST", body });
      if (turn !== latest) return;
      const preview = fresh.getElementById("preview");
      if (preview.dataset.said) followScript(form, JSON.parse(preview.dataset.said));
      patch(form.querySelector("#preview"), preview);
      status.textContent = "";
    } catch (error) {
      if (turn === latest) status.textContent = `Out of date: ${describe(error).toLowerCase()}`;
    }
  }

  const button = form.querySelector("button[name=preview]");
  button.hidden = button.value !== "timed";

  form.addEventListener("input", async ({ target }) => {
    if (target === file) await loadFile(file, script, scriptName);
    else if (target === script) file.value = ""; // or a file left there would win over the text
    if (script && !script.value) scriptName.value = "";
    clearError(target === file ? script : target);
    clearTimeout(timer);
    timer = setTimeout(update, PAUSE_MS);
  });

  // Back restores what was typed, but not its preview, and a submission from there is a new one.
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const returned = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
    if (persisted || returned) timer = setTimeout(update, PAUSE_MS);
  });
}

// A field that equals its hidden twin is no override, so the two change together.
function followScript(form, said) {
  for (const twin of form.querySelectorAll("[name^=said_]")) {
    const name = twin.name.slice("said_".length);
    const [field, text] = [form.elements[name], said[name] ?? ""];
    if (field.options) {
      field.options[0].text = text ? `${text} (as read)` : "Default";
    } else {
      const cleared = !field.value && field !== document.activeElement;
      if ((field.value === twin.value || cleared) && field.value !== text) field.value = text;
      field.placeholder = text;
    }
    twin.value = text;
  }
}

// Copies a chosen file into the text box, where it can be edited. Only one that is too big or is
// not UTF-8 is sent as a file, for the server to read or explain.
async function loadFile(input, script, scriptName) {
  const [chosen] = input.files;
  input.name = "file";
  if (!chosen || chosen.size > MAX_SCRIPT_BYTES) return;
  try {
    script.value = new TextDecoder("utf-8", { fatal: true }).decode(await chosen.arrayBuffer());
  } catch {
    return;
  }
  scriptName.value = chosen.name.slice(0, 200);
  input.name = "";
}

function clearError(field) {
  field.removeAttribute("aria-invalid");
  document.getElementById(`error-${field.name}`)?.remove();
}
