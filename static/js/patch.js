// Makes an element match a fresh copy of itself, touching only what differs. Whatever the reader
// has focused, selected or ticked stays, and catches up in the first patch after they let go.

export function patch(element, fresh) {
  if (element.isEqualNode(fresh)) return;
  patchAttributes(element, fresh);
  if (!element.matches("textarea, select")) patchChildren(element, fresh);
}

function patchAttributes(element, fresh) {
  const readersOwn = (name) => name === "open" || (name === "value" && element.type !== "hidden");
  for (const name of element.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !readersOwn(name)) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value && !readersOwn(name)) element.setAttribute(name, value);
  }
}

function patchChildren(parent, fresh) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const kind = kindOf(node);
    if (!spare.has(kind)) spare.set(kind, []);
    spare.get(kind).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);

  const lingering = new Set();
  for (const node of [...spare.values()].flat()) {
    if (inUse(node) || node.querySelector?.(":checked[form]")) lingering.add(node);
    else node.remove();
  }
  for (const node of lingering) node.setAttribute?.("data-stale", "");

  let next = parent.firstChild;
  for (const [old, wanted] of pairs) {
    while (lingering.has(next)) next = next.nextSibling;
    // Moving a node drops its focus and selection, so the others move around one that is in use.
    if (old && (old === next || inUse(old))) next = old.nextSibling;
    else parent.insertBefore(old ?? wanted, next);

    if (old instanceof Element) patch(old, wanted);
    else if (old && old.data !== wanted.data && !inUse(old)) old.data = wanted.data;
  }
}

// Nodes of one kind are matched in order. A key keeps a row, or a button, from becoming another.
function kindOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("id") ?? ""}`;
}

function inUse(node) {
  const selection = getSelection();
  return (
    node.contains(document.activeElement) ||
    (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node))
  );
}
