// The submit form's picker and uploads. Both only write into fields that can be typed in too.

import { post, sendInPieces, tell } from "./sending.js";
import { askForPage, describe } from "./server.js";

const panel = document.querySelector("#submit-files");
const dialog = panel.querySelector("dialog");
const title = dialog.querySelector("h2");
const news = dialog.querySelector("header [role=status]");
const here = dialog.querySelector(".bottom [data-choose]");
const files = panel.querySelector("[type=file]");
const progress = panel.querySelector(".progress-note");
const form = panel.closest("form");
let latest = 0;
let uploading = 0;

function fill(name, value) {
  const field = form.elements[name];
  const lines = name === "inputs" ? field.value.split("\n").filter((line) => line.trim()) : [];
  field.value = [...new Set([...lines, value])].join("\n");
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

async function show(url) {
  const turn = ++latest;
  news.textContent = "Loading…";
  try {
    const fresh = (await askForPage(url, { signal: null })).querySelector("#picker");
    if (turn !== latest) return;
    dialog.querySelector(".picker-body").replaceChildren(fresh);
    here.dataset.choose = fresh.dataset.path;
    here.hidden = !fresh.dataset.path;
    news.textContent = "";
    title.focus();
  } catch (error) {
    news.textContent = describe(error);
  }
}

for (const button of panel.querySelectorAll("[data-picks]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    dialog.dataset.for = button.dataset.picks;
    title.textContent = button.dataset.picks === "inputs" ? "Choose inputs" : "Choose the working folder";
    here.hidden = true;
    dialog.showModal();
    show(`/files?${new URLSearchParams({ path: form.elements.workdir.value.trim() || "~" })}`);
  });
}

dialog.addEventListener("click", (event) => {
  const pressed = event.target.closest("a, button");
  if (pressed?.matches("a")) {
    event.preventDefault();
    show(pressed.href);
  } else if (pressed?.dataset.choose) {
    fill(dialog.dataset.for, pressed.dataset.choose);
    news.textContent = `Added ${pressed.dataset.choose.split("/").pop()}`;
    if (dialog.dataset.for === "workdir" || pressed === here) dialog.close();
  } else if (pressed) dialog.close();
});

const uploadButton = panel.querySelector("[data-uploads]");
uploadButton.hidden = false;
uploadButton.addEventListener("click", () => files.click());
files.addEventListener("input", (event) => event.stopPropagation());
files.addEventListener("change", async () => {
  const chosen = [...files.files];
  files.value = "";
  uploading += 1;
  tell(progress, "");
  try {
    for (const file of chosen) {
      const upload = await (await post("/files/uploads", { name: file.name, size_bytes: file.size })).json();
      await sendInPieces(`/files/uploads/${upload.id}`, file, {}, progress);
      fill("inputs", upload.input);
    }
    tell(progress, "Uploaded.");
  } catch (error) {
    tell(progress, error.message, true);
  }
  uploading -= 1;
});

// Or the job would go without the file.
form.addEventListener("submit", (event) => {
  if (!uploading) return;
  event.preventDefault();
  progress.scrollIntoView({ block: "center" });
});
