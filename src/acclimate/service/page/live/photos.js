// Label chosen or dropped images. Each is answered alone, and teaches nothing.
import { pictureCard, setCaption } from "../parts/card.js";
import { byId, counted, element, percent, saveFile } from "../parts/dom.js";
import { complain, reporting } from "../parts/messages.js";
import { labelOf, photoStream, useTypedClasses } from "./classes.js";
import { announce } from "./speech.js";
import { pause } from "./timing.js";

const REMEDY = "Choose a picture, such as a JPEG or PNG file.";

const ui = byId();
let photos = [];
let isWorking = false;

export async function labelFiles(files) {
  if (!files.length) throw new Error("That is a link or text. Save the picture to this device, and drop its file.");
  await useTypedClasses();
  const added = files.map((file) => {
    const card = pictureCard(file, { name: file.name, caption: "Waiting…" });
    const name = element("p", { className: "quiet file-name" }, file.name);
    return { file, card, item: element("li", { className: "stack" }, card, name), outcome: null };
  });
  photos.push(...added);
  ui.photos.prepend(...added.map(({ item }) => item));
  await work();
  if (added.length === 1 && added[0].outcome) announce(added[0].outcome.label);
}

async function work() {
  showProgress();
  if (isWorking) return;
  isWorking = true;
  for (let photo; (photo = photos.find(({ outcome }) => !outcome)); showProgress()) await labelPhoto(photo);
  isWorking = false;
}

async function labelPhoto(photo) {
  try {
    const answer = await photoStream.predict(new Blob([await readFile(photo.file)]), false);
    photo.outcome = answer;
    setCaption(photo.card, labelOf(answer), percent(answer.confidence));
  } catch (error) {
    if (!error.status || error.status === 429) return pause(1000); // The service is away or busy.
    const message = error.status === 422 ? `${error.message}. ${REMEDY}` : error.message;
    photo.outcome = { label: null, error: message };
    setCaption(photo.card, "No label");
    photo.card.firstChild.replaceChildren(element("p", { className: "warning" }, "Cannot be read"));
    complain(`${photo.file.name}: ${message}`);
  }
}

/** A dropped folder, or a file that has gone, would otherwise look like a service that does not answer. */
function readFile(file) {
  return file.arrayBuffer().catch(() => {
    throw Object.assign(new Error("it is a folder, or it cannot be read"), { status: 422 });
  });
}

function showProgress() {
  const done = photos.filter(({ outcome }) => outcome).length;
  const all = counted(photos.length, "image");
  ui.batch.hidden = !photos.length;
  ui["batch-title"].textContent = done < photos.length ? `${done} of ${all}` : all;
  Object.assign(ui["batch-progress"], { max: photos.length || 1, value: done, hidden: done === photos.length });
}

function cell(value) {
  // A spreadsheet would run text that starts like a formula.
  const text = typeof value === "string" ? value.replace(/^[=+\-@\t\r\n]/, "'$&") : `${value ?? ""}`;
  return `"${text.replaceAll('"', '""')}"`;
}

function download() {
  const rows = photos.map(({ file, outcome }) => [file.name, outcome?.label, outcome?.confidence, outcome?.error]);
  const lines = [["source", "label", "confidence", "error"], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`);
  saveFile(new Blob(lines, { type: "text/csv" }), "labels.csv");
}

document.addEventListener("classeschange", () => {
  for (const photo of photos.filter(({ outcome }) => !outcome?.error)) {
    photo.outcome = null;
    setCaption(photo.card, "Waiting…");
  }
  work();
});
ui.choose.onclick = () => ui.files.click();
ui.files.onchange = reporting(() => {
  const files = [...ui.files.files];
  ui.files.value = "";
  if (files.length) return labelFiles(files);
});
ui.download.onclick = download;
ui.clear.onclick = () => {
  photos = [];
  ui.photos.replaceChildren();
  showProgress();
  ui.choose.focus();
};
