// A table from listing.py. DataTables sorts it and divides it into pages; the filters are our own.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // a string becomes text, never markup
  return made;
}

function numberText(value) {
  const size = Math.abs(value);
  if (size === Infinity) return value > 0 ? "infinite" : "-infinite";
  if (size && (size < 1e-4 || size >= 1e16)) return value.toExponential();
  return value.toLocaleString("en", { maximumFractionDigits: 12 });
}

function cellText(column, row) {
  const cell = column.cells[row];
  if (cell === null) return column.blank;
  if (column.kind === "share") {
    // Rounding never makes it none or all.
    const percent = cell > 0 && cell < 1 ? Math.min(99.9, Math.max(0.1, 100 * cell)) : 100 * cell;
    return `${percent.toFixed(1)}%`;
  }
  return column.kind === "text" || column.isName ? String(cell) : numberText(Number(cell));
}

// A filter for one column: "8" is that number, "4,8" is either, ">8" compares, and text must begin a word of the cell.
// So 8 does not find 128, nor "solved" "unsolved".
function matcher(column, typed) {
  const [, relation = "=", wanted] = typed.trim().toLowerCase().match(/^(>=|<=|!=|>|<|=)?\s*(.*)$/s);
  if (!wanted) return () => true;
  const isCell = (text) => column.cells.some((cell) => String(cell).toLowerCase() === text);
  const hasThousands = !column.isName && /^-?\d{1,3}(,\d{3})+(\.\d*)?$/.test(wanted);
  const options = isCell(wanted) || hasThousands ? [wanted] : wanted.split(/,(?![^[]*\])\s*/).filter(Boolean);
  const numberIn = (text) => (text.trim() ? Number(text.replace(/%$|,(?=\d{3})/g, "")) : NaN);
  const tests = options.map((option) => {
    // A share is shown as a percentage, and 0.9 without a sign means 90%.
    const isFraction = column.kind === "share" && !option.endsWith("%") && numberIn(option) <= 1;
    const number = isFraction ? Number((100 * numberIn(option)).toPrecision(12)) : numberIn(option);
    const isWhole = isCell(option); // so adam is not adamw
    const hasWords = (text) => (isWhole ? text === option : ` ${text}`.includes(` ${option}`));
    return (text) => {
      const value = numberIn(text.replace("infinite", "Infinity"));
      const answers = { ">": value > number, "<": value < number, ">=": value >= number, "<=": value <= number };
      return answers[relation] ?? (Number.isNaN(number) ? hasWords(text) : value === number);
    };
  });
  return (row) => tests.some((test) => test(cellText(column, row).toLowerCase())) !== (relation === "!=");
}

// One term of the box above a table, such as "model.width=8". It gives null if there is no such column.
function termMatcher(columns, term) {
  const [, name, condition] = term.match(/^([^<>=!]+)([<>=!].*)$/s) ?? [];
  if (!name) {
    const tests = columns.filter((column) => column.isName).map((column) => matcher(column, term));
    // Among settings, "solved" is a count. On its own it asks for those that have any.
    const count = columns.find((column) => column.name === term && column.kind === "number" && !column.isName);
    return count ? matcher(count, ">0") : (row) => tests.some((test) => test(row));
  }
  const column = columns.find((each) => each.name === name) ?? columns.find((each) => each.name.endsWith(`.${name}`));
  return column ? matcher(column, condition) : null;
}

function startTable(DataTable, holder, { columns, length }, opener, open) {
  const names = columns.filter((column) => column.isName);
  const example = names.find((column) => column.name === "status") ? "unsolved loss>0.4" : `${names[0].name}=${cellText(names[0], 0)}`;
  const search = element("input", { type: "search", ariaLabel: "Filter", placeholder: `Filter, as in ${example}` });
  const problem = element("p", { className: "note", role: "status" });
  const boxes = columns.map(({ name }) => element("input", { type: "search", size: 1, ariaLabel: `Filter ${name}`, placeholder: "filter" }));
  const head = element("thead", {},
    element("tr", {}, ...columns.map(({ name }) => element("th", {}, ...name.split(/(?<=[._])/).flatMap((part) => [part, element("wbr")])))),
    element("tr", {}, ...boxes.map((box) => element("td", {}, box))));
  head.lastChild.dataset.dtOrder = "disable";
  const table = element("table", { className: "compact hover stripe" }, head);
  holder.append(search, problem, table);

  const asText = DataTable.render.text().display;
  const sortKey = (column, cell) => (column.kind === "text" ? String(cell ?? "") : Number(cell ?? Infinity));
  const natural = new Intl.Collator("en", { numeric: true }).compare; // a column may mix numbers and null
  DataTable.type("natural", { order: { asc: natural, desc: (a, b) => natural(b, a) } });
  const api = new DataTable(table, {
    data: Array.from({ length }, (_, row) => ({ row })),
    columns: columns.map((column) => ({
      data: "row",
      type: column.kind === "text" ? "natural" : "num",
      orderSequence: ["asc", "desc"],
      searchable: column === columns[0],
      createdCell: (cell) => cell.classList.toggle("opens", column.name === opener),
      render: (row, purpose) => (purpose === "display" ? asText(cellText(column, row)) : sortKey(column, column.cells[row])),
    })),
    order: [],
    titleRow: 0,
    autoWidth: false,
    layout: { topStart: null, topEnd: null, bottomStart: ["info"], bottomEnd: ["pageLength", "paging"] },
    language: { info: "Rows _START_ to _END_ of _TOTAL_", infoEmpty: "No rows", infoFiltered: "", lengthMenu: "_MENU_ a page", zeroRecords: "Nothing matches." },
    createdRow(line, { row }) {
      line.tabIndex = 0;
      line.onclick = () => open(row);
      line.onkeydown = (event) => {
        if (event.key !== "Enter") return;
        event.preventDefault(); // or the same press would reach the dialog's Close button
        open(row);
      };
    },
  });
  table.parentElement.classList.add("scroller");

  let isWanted = () => true;
  function filter() {
    const terms = search.value.replace(/\s*([<>=!]+)\s*/g, "$1").replace(/,\s+(?=[\d.])/g, ",").split(/,?\s+/).filter(Boolean);
    const tests = terms.map((term) => termMatcher(columns, term));
    const unknown = terms.find((_, place) => !tests[place]);
    problem.textContent = unknown ? `${unknown} names no column; use one of the headings.` : "";
    search.ariaInvalid = Boolean(unknown);
    tests.push(isWanted, ...boxes.map((box, place) => matcher(columns[place], box.value)));
    api.search((_, { row }) => tests.every((test) => test?.(row))).draw();
  }
  for (const box of [search, ...boxes]) box.oninput = filter;
  return {
    shownRows: () => api.rows({ search: "applied", order: "applied" }).indexes().toArray(),
    // Keeps only some rows, and starts afresh with the filter that is typed here.
    restrict(test, typed = "") {
      [isWanted, search.value] = [test, typed];
      for (const box of boxes) box.value = "";
      filter();
    },
  };
}
