// Routes the URL's fragment to a screen, so that a reload returns to the same run and result.
import { fetchJson, reportErrors, showError } from "./api.js";
import { setAttributes } from "./dom.js";
import { hasPendingEdits } from "./edit-history.js";
import { showModelsScreen } from "./models-screen.js";
import { showRunScreen } from "./run-screen.js";
import { showSetupScreen } from "./setup-screen.js";
import { activeUploads } from "./upload.js";
import { showWorkspaceScreen } from "./workspace-screen.js";

const tasks = new Map();
let screenController = new AbortController(); // aborts when the user leaves the screen

/** Stores the token of the URL that `foveal serve` printed, and removes it from the address bar. */
function storeToken() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("token")) return;
  localStorage.setItem("token", parameters.get("token"));
  history.replaceState(null, "", `#${parameters.get("run") ?? parameters.get("page") ?? ""}`);
}

async function showScreen() {
  storeToken();
  screenController.abort();
  screenController = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const [name, argument] = location.hash.slice(1).split("/");
  for (const link of document.querySelectorAll("nav a")) {
    setAttributes(link, { "aria-current": link.getAttribute("href") === `#${name}` ? "page" : null });
  }
  const context = { container: document.querySelector("main"), tasks, signal: screenController.signal };
  context.container.replaceChildren();
  document.title = "Foveal";
  if (name === "runs") await showWorkspaceScreen(context);
  else if (name === "models") await showModelsScreen(context);
  else if (/^[0-9a-f]{32}$/.test(name)) await showRunScreen(context, name, Number.parseInt(argument));
  else await showSetupScreen(context, name === "new" ? argument : null);
}

addEventListener("beforeunload", (event) => {
  if (activeUploads.size || hasPendingEdits()) event.preventDefault();
});
// Outside the setup screen, a dropped file would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
document.getElementById("error").onclick = () => showError(null);

await reportErrors(async () => {
  storeToken();
  const descriptions = await fetchJson("/api/tasks");
  const modules = await Promise.all(descriptions.map((task) => import(`/views/${task.name}.js`)));
  for (const [index, task] of descriptions.entries()) tasks.set(task.name, { ...task, module: modules[index] });
  addEventListener("hashchange", reportErrors(showScreen));
  await showScreen();
})();
