// Sends a file of any size in pieces, and tries each again after a passing failure.

const PIECE_BYTES = 4 << 20;
const TRIES = 5;

// Throws an error whose message is for the reader.
export async function post(url, fields, tries = TRIES) {
  const body = new FormData();
  body.set("csrf_token", document.querySelector("[name=csrf_token]").value);
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  const options = { method: "POST", body, headers: { "X-Refresh": "1" } };
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response;
  if (tries > 1 && (!response || response.status >= 500)) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    return post(url, fields, tries - 1);
  }
  const plain = response?.headers.get("content-type")?.startsWith("text/plain");
  throw new Error(plain ? await response.text() : "The server cannot be reached.");
}

export async function sendInPieces(url, file, fields, status) {
  let offset = 0;
  do {
    status.textContent = `Uploading ${file.name}: ${Math.floor((100 * offset) / (file.size || 1))}%. Keep this page open.`;
    const piece = new File([file.slice(offset, offset + PIECE_BYTES)], file.name);
    const more = offset + PIECE_BYTES < file.size ? "1" : "";
    await post(url, { ...fields, offset, more, file: piece });
    offset += PIECE_BYTES;
  } while (offset < file.size);
}

export function tell(status, message, failed = false) {
  status.textContent = message;
  status.classList.toggle("error", failed);
}
