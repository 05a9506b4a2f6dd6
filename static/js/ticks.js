// Counts the ticked rows of the queue. They belong to a form that no refresh touches.

const form = document.querySelector("#many");
const boxes = () => [...document.querySelectorAll("input[form=many]")];

function count() {
  const ticked = boxes().filter((box) => box.checked).length;
  const rows = ticked === 1 ? "1 ticked row" : `${ticked} ticked rows`;
  form.querySelector("#ticked").textContent = ticked ? rows : "Ticked rows";
  form.querySelector("#tick-all").textContent = ticked ? "Untick all" : "Tick this page";
  form.classList.toggle("in-use", ticked > 0);
  if (ticked) form.elements.scope.value = "ticked";
}

if (form) {
  const all = form.querySelector("#tick-all");
  all.hidden = false;
  all.addEventListener("click", () => {
    const none = !boxes().some((box) => box.checked);
    for (const box of boxes()) box.checked = none;
    count();
  });
  document.addEventListener("change", ({ target }) => target.matches("[form=many]") && count());
  addEventListener("pageshow", count);
}
