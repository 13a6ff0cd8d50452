// Sorts, filters and pages each table. Rows after the first page stay unrendered in a template.
for (const section of document.querySelectorAll("section")) {
  const tableBody = section.querySelector(".results tbody");
  const searchInput = section.querySelector("input");
  const pageLabel = section.querySelector("output");
  const previousButton = section.querySelector(".previous");
  const nextButton = section.querySelector(".next");
  const deferredRows = section.querySelector("template")?.content.children ?? [];
  const rows = [...tableBody.rows, ...deferredRows];
  const rowsPerPage = Number(tableBody.dataset.rowsPerPage);
  const collator = new Intl.Collator(undefined, { numeric: true });
  let pageIndex = 0;

  function showPage(index) {
    const query = searchInput.value.toLowerCase();
    const matches = rows.filter((row) => !query || row.textContent.toLowerCase().includes(query));
    pageIndex = index;
    const start = pageIndex * rowsPerPage;
    const visibleRows = matches.slice(start, start + rowsPerPage);
    tableBody.replaceChildren(...visibleRows);
    pageLabel.value = visibleRows.length
      ? `${start + 1}–${start + visibleRows.length} of ${matches.length}`
      : "Nothing matches";
    previousButton.disabled = pageIndex === 0;
    nextButton.disabled = start + rowsPerPage >= matches.length;
  }

  function sortByColumn(heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const cell of heading.parentElement.cells) cell.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const sortKeys = new Map(rows.map((row) => [row, row.cells[heading.cellIndex].dataset.key]));
    const compareKeys = heading.matches(".number") ? (a, b) => a - b : collator.compare;
    rows.sort((firstRow, secondRow) => {
      const a = sortKeys.get(firstRow);
      const b = sortKeys.get(secondRow);
      return a && b ? direction * compareKeys(a, b) : !a - !b; // Null values come last.
    });
    showPage(0);
  }

  for (const button of section.querySelectorAll("th button")) {
    button.onclick = () => sortByColumn(button.parentElement);
  }
  searchInput.oninput = () => showPage(0);
  previousButton.onclick = () => showPage(pageIndex - 1);
  nextButton.onclick = () => showPage(pageIndex + 1);
  section.querySelector(".pager").hidden = rows.length < 2;
  showPage(0);
}
