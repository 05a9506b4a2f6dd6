import { goToError } from "./editor.js";

goToError(document.querySelector("#field-text"));
