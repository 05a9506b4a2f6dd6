// Without this, the folder's form takes one file of up to 8 MiB.

import { sendInPieces, tell } from "./sending.js";

const form = document.querySelector("#put-files");

if (form) {
  const { file: input, path, replace } = form.elements;
  const status = form.querySelector("[role=status]");
  const button = form.querySelector("button");
  input.multiple = true;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = { path: path.value, replace: replace.checked ? "1" : "" };
    const files = [...input.files];
    button.disabled = true;
    tell(status, "");
    for (const [done, file] of files.entries()) {
      try {
        await sendInPieces(form.action, file, fields, status);
      } catch (error) {
        tell(status, `${error.message} ${done} of ${files.length} uploaded.`, true);
        button.disabled = false;
        return;
      }
    }
    location.assign(`/files?${new URLSearchParams({ path: path.value })}`);
  });
}
