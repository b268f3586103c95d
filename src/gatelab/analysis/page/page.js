// Unpacks what document.py packed, and leads from a setting to its networks, and from a network to its portrait.

const byId = (id) => document.getElementById(id);

function unpacked(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

// Each array becomes a function from a network's place to its part of the array, and bytes become a view.
function parsed(json, block) {
  return JSON.parse(new TextDecoder().decode(json), (_, value) => {
    if (typeof value?.bytes === "number") return new Uint8Array(block, value.start, value.bytes);
    const Type = value && { uint8: Uint8Array, float32: Float32Array }[value.array];
    return Type ? (place) => new Type(block, value.start + place * value.each * Type.BYTES_PER_ELEMENT, value.each) : value;
  });
}

function showNetwork(data, row, neighbours) {
  const columns = Object.fromEntries(data.networksTable.columns.map((column) => [column.name, column]));
  const cell = (name) => columns[name]?.cells[row] ?? null, text = (name) => cellText(columns[name], row);
  const rank = data.ranks[row], setting = data.settings[rank - 1], number = cell("data.number"), cause = cell("diagnosis");
  const ownFunction = number === null || setting.name.includes("data.number=") ? [] : [`data.number=${number}`];
  byId("network-name").textContent = [`Seed ${cell("seed")}`, setting.name, ...ownFunction].filter(Boolean).join(", ");
  const usual = Object.keys(columns).filter((name) => /(loss|accuracy|r2|rmse)$/.test(name));
  const scores = [...new Set([data.rankingScore, ...usual])].filter((name) => cell(name) !== null);
  byId("network-verdict").replaceChildren(
    element("strong", {}, cell("status")),
    ` after ${text("steps")} updates`,
    ...scores.map((name) => `, ${name} ${text(name)}`),
    cause in data.meanings ? `. The diagnosis is “${cause}”: ${data.meanings[cause]}.` : ".",
  );
  const [canvases, note] = portrait(data.portraits[data.groups[row]], data.places[row], cell("steps"), data);
  byId("portrait").replaceChildren(...canvases);
  byId("portrait-note").textContent = note;
  byId("network-command").textContent = [setting.alone, ...ownFunction, `seed=${cell("seed")}`].join(" ");
  byId("report-command").textContent = `${data.report}${data.settingsTable ? ` --rank ${rank}` : ""} --replica ${cell("replica")}`;
  for (const [id, offset] of [["previous", -1], ["next", 1]]) {
    const other = neighbours[neighbours.indexOf(row) + offset];
    Object.assign(byId(id), { disabled: other === undefined, onclick: () => showNetwork(data, other, neighbours) });
  }
}

function showSetting(data, rank, networks) {
  const { name, causes, command, networks: count } = data.settings[rank - 1];
  const isOwn = (row) => data.ranks[row] === rank;
  byId("setting-name").textContent = `Rank ${rank}: ${name} (${numberText(count)} network${count > 1 ? "s" : ""})`;
  byId("setting-command").textContent = command;
  byId("setting-causes").replaceChildren(
    ...causes.map(([cause, number]) => {
      const button = element("button", { onclick: () => networks.restrict(isOwn, cause) }, `${numberText(number)} ${cause}`);
      return element("p", {}, button, ` ${data.meanings[cause]}`);
    }),
  );
  byId("setting").hidden = false;
  networks.restrict(isOwn);
  byId("networks-heading").scrollIntoView();
}

// The dialog is an entry in the history, so that Back closes it, as a phone's user expects.
function startDialog(dialog) {
  addEventListener("popstate", () => history.state === "dialog" || dialog.close());
  dialog.onclose = () => history.state === "dialog" && history.back();
  return () => {
    if (history.state !== "dialog") history.pushState("dialog", "");
    dialog.showModal();
  };
}

async function startTables(data, code, style) {
  const { jQuery } = await import(URL.createObjectURL(new Blob([code], { type: "text/javascript" })));
  byId("style").before(element("style", {}, new TextDecoder().decode(style)));
  const DataTable = jQuery.fn.dataTable, openDialog = startDialog(document.querySelector("dialog"));
  const networks = startTable(DataTable, byId("networks"), data.networksTable, "seed", (row) => {
    showNetwork(data, row, networks.shownRows());
    openDialog();
  });
  if (data.settingsTable) startTable(DataTable, byId("settings"), data.settingsTable, "rank", (row) => showSetting(data, row + 1, networks));
  byId("every-setting").onclick = () => {
    byId("setting").hidden = true;
    networks.restrict(() => true);
  };
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command); // so that the keyboard can copy it where the browser will not
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

for (const button of document.querySelectorAll(".copy")) button.onclick = () => copy(button);
const packed = [...document.querySelectorAll("script[type='application/gzip']")];
if (packed.length) {
  const [code, style, json, block] = await Promise.all(packed.map(unpacked)), data = parsed(json, block);
  if (data.playground) new Playground(data);
  await startTables(data, code, style);
}
