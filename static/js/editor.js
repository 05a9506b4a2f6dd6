// A text box has no line numbers, so this selects the line that its error names.

export function goToError(textarea) {
  const error = document.getElementById(`error-${textarea.name}`);
  const number = Number(error?.textContent.match(/^Line (\d+)/)?.[1]);
  if (!number) return;
  const lines = textarea.value.split("\n").slice(0, number);
  const end = lines.join("\n").length;
  textarea.setSelectionRange(end - lines.at(-1).length, end);
  const lineHeight = parseFloat(getComputedStyle(textarea).lineHeight);
  textarea.scrollTop = number * lineHeight - textarea.clientHeight / 2;
}
