// The key: asking for it, and keeping it for this tab or for this device.

const ITEM = "estimand-key";
const dialog = document.querySelector("#key");
const form = dialog.querySelector("form");
const opener = document.querySelector("#change-key");
let asking = null;

export const key = () => sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM);

function keep(storage, value) {
  sessionStorage.removeItem(ITEM);
  localStorage.removeItem(ITEM);
  storage?.setItem(ITEM, value);
  opener.hidden = !storage;
}

/** Resolves to whether a key was given. Requests that are refused together share one prompt. */
export function askForKey(wrong) {
  asking ??= new Promise((resolve) => {
    form.reset();
    document.querySelector("#key-wrong").hidden = !wrong;
    form.elements.forget.hidden = !key();
    dialog.returnValue = "";
    dialog.showModal();
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "given"), { once: true });
  }).finally(() => (asking = null));
  return asking;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  keep(form.elements.remember.checked ? localStorage : sessionStorage, form.elements.key.value.trim());
  form.reset();
  dialog.close("given");
});
form.elements.cancel.addEventListener("click", () => dialog.close());
form.elements.forget.addEventListener("click", () => {
  keep(null);
  location.reload();
});
opener.addEventListener("click", () => askForKey(false));
opener.hidden = !key();
