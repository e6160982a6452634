// Where the results are, and the folders that can be written.
import { call, request } from "../parts/api.js";
import { counted, element, percent, saveFile } from "../parts/dom.js";
import { reporting } from "../parts/messages.js";
import { read, review, ui } from "./review.js";

const PROGRESS_MS = 700;
const FOLDER_BUTTONS = { copies: ui["export-copies"], links: ui["export-links"], examples: ui["export-examples"] };

export function open() {
  const { table, examples, classes } = review.overview.files;
  ui["export-table"].textContent = table;
  const options = [`--classes-file ${quoted(classes)}`, `--examples ${quoted(examples)}`];
  ui["export-command"].textContent = ["acclimate classify FOLDER", ...options].join(" \\\n  ");
}

function quoted(path) {
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

const download = reporting(async () => {
  const response = await request("review/table", { method: "POST" });
  saveFile(await response.blob(), review.overview.files.table.split(/[/\\]/).at(-1));
});

const writeFolder = reporting(async (kind) => {
  const outcome = kind === "examples" ? ui["export-copied"] : ui["export-sorted"];
  let writing = true;
  const showProgress = async () => {
    const { progress } = await call("review/folders").catch(() => ({}));
    if (writing && progress) outcome.textContent = `Writing… ${percent(progress)}`;
  };
  outcome.textContent = "Writing…";
  const polling = setInterval(showProgress, PROGRESS_MS);
  try {
    const { path, count } = await read("review/folders", { kind });
    outcome.replaceChildren(`Wrote ${counted(count, "picture")} to `, element("code", {}, path));
  } catch (error) {
    outcome.textContent = "";
    throw error;
  } finally {
    writing = false;
    clearInterval(polling);
  }
});

ui["export-download"].onclick = download;
for (const [kind, button] of Object.entries(FOLDER_BUTTONS)) button.onclick = () => writeFolder(kind);
