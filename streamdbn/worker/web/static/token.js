// The worker's token. It is asked for when the worker refuses a request, and is kept for as long as this tab is open.

const KEY = "streamdbn-token";
const form = document.getElementById("unlock");
const field = document.getElementById("token");
const refusal = document.getElementById("refusal");

/** A browser can be set to forbid storage. The token then lasts until the page is loaded again. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = withStorage((storage) => storage.getItem(KEY));

export const credentials = () => (token ? { Authorization: `Bearer ${token}` } : {});
export const isLocked = () => document.body.classList.contains("locked");

export function askForToken() {
  refusal.textContent = token ? "The worker did not accept that token. Check it, and enter it again." : "";
  token = null;
  withStorage((storage) => storage.removeItem(KEY));
  document.body.classList.add("locked");
  field.focus();
}

export function whenTokenEntered(resume) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    token = field.value.trim();
    field.value = "";
    // No token has other characters, and a header could not carry them.
    if (!/^[!-~]+$/.test(token)) return askForToken();
    withStorage((storage) => storage.setItem(KEY, token));
    document.body.classList.remove("locked");
    resume();
  });
}
