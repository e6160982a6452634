// The frames that the regions are least sure of, and the examples that they have been given.
import { call, request } from "../parts/api.js";
import { picture, pictureCard } from "../parts/card.js";
import { LabelChooser } from "../parts/chooser.js";
import { byId, counted, element, isTyping, percent, saveFile } from "../parts/dom.js";
import { reporting } from "../parts/messages.js";
import { teach } from "./correct.js";
import { plainButton, setText, showItems, timeOf } from "./shared.js";

const MOST_DOUBTS = 12;

const ui = byId();

/** It does not refresh by itself, so that no picture moves away under a finger. */
export async function showTeaching() {
  const [site, doubts] = await Promise.all([call("site"), call("doubts")]);
  const regions = site.cameras.flatMap((camera) => camera.regions.map((region) => ({ ...region, camera: camera.name })));
  const regionOf = (doubt) => regions.find(({ camera, name }) => camera === doubt.camera && name === doubt.region);
  const offered = doubts.filter(regionOf).slice(0, MOST_DOUBTS);
  showItems(ui.doubts, offered, (doubt) => doubt.id, (doubt) => makeDoubt(doubt, regionOf(doubt)));
  if (!site.snapshots) setText(ui["doubts-hint"], "Snapshots are turned off, so no frames are kept to ask about.");
  else if (!offered.length) setText(ui["doubts-hint"], "No frame is in doubt just now.");
  else setText(ui["doubts-hint"], "Say what each picture shows. It counts from the next frame on.");
  const taught = await Promise.all(regions.filter((region) => region.examples > 0).map(fetchExamples));
  showItems(ui.examples, taught, (region) => region.stream, makeGroup, updateGroup);
}

function makeDoubt(doubt, region) {
  const address = `doubts/${doubt.id}`;
  const answer = reporting(async (label) => {
    const place = [...ui.doubts.children].indexOf(item);
    try {
      if (label) await teach(region, label, await (await request(`${address}/picture`)).blob());
      await call(address, { method: "DELETE" }).catch(() => {}); // A less sure frame may have taken its place.
    } finally {
      await showTeaching();
    }
    (ui.doubts.children[place] ?? ui.doubts.lastChild)?.querySelector("button").focus({ preventScroll: true });
  });
  const chooser = new LabelChooser(answer);
  chooser.show(region.classes, { guess: doubt.label, likely: [doubt.label] });
  const caption = `${region.camera}, ${region.name} · ${timeOf(doubt.at)} · ${percent(doubt.confidence)} ${doubt.label}`;
  const item = element(
    "li",
    { className: "stack" },
    picture(`${address}/picture?crop=true`, `A frame of ${region.name}`),
    element("p", { className: "quiet" }, caption),
    chooser.element,
    plainButton("Skip", null, () => answer(null)),
  );
  item.onkeydown = (event) => {
    if (!isTyping(event) && chooser.press(event.key)) event.preventDefault();
  };
  return item;
}

async function fetchExamples(region) {
  const stream = `streams/${region.stream}`;
  const [list, pairs] = await Promise.all([call(`${stream}/examples`), call(`${stream}/contradictions`)]);
  return { ...region, list: list.reverse(), contradicted: new Set(pairs.flatMap(({ first, second }) => [first.id, second.id])) };
}

function makeGroup({ stream }) {
  const download = reporting(async () => {
    saveFile(await (await request(`streams/${stream}/examples.zip`)).blob(), `${stream}-examples.zip`);
  });
  return element(
    "div",
    { className: "stack" },
    element("div", { className: "row spread" }, element("h2"), plainButton("Download", `Download ${stream}`, download)),
    element("p", { className: "warning" }),
    element("ul", { className: "plain-list cards", ariaLabel: `Examples of ${stream}` }),
  );
}

function updateGroup(group, region) {
  const [heading, warning, list] = group.children;
  setText(heading.firstChild, `${region.camera}, ${region.name}: ${counted(region.list.length, "example")}`);
  setText(warning, region.contradicted.size ? "The marked pictures look the same but have different labels. Remove the wrong ones." : "");
  const key = ({ id, label }) => `${id} ${label} ${region.box}`;
  const mark = (item, { id }) => item.classList.toggle("contradicted", region.contradicted.has(id));
  showItems(list, region.list, key, (example) => makeExample(region, example), mark);
}

function makeExample(region, { id, label }) {
  const address = `streams/${region.stream}/examples/${id}`;
  const remove = reporting(async () => {
    await call(address, { method: "DELETE" });
    await showTeaching();
  });
  const detail = region.classes.includes(label) ? "" : "not a class now";
  // Pictures are remembered by their address, and another box gives another picture.
  const card = pictureCard(`${address}/picture?box=${region.box}`, { name: label, caption: label, detail });
  return element("li", { className: "stack" }, card, plainButton("Remove", `Remove an example of ${label}`, remove));
}

document.addEventListener("untaught", reporting(showTeaching));
