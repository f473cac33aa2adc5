#include "src/report/style.h"

enum { WIDEST_PAGE = 1320 }; /* pixels, as in `sheet` */

/* The run colours stay apart for the common kinds of colour blindness, on both backgrounds. */
static const char sheet[] =
    ":root { color-scheme: light dark;\n"
    "  --paper: #fff; --ink: #1c2128; --faint: #57606a; --rule: #d8dee4; --mark: #fff3c4;\n"
    "  --c0: #0b69c7; --c1: #d55e00; --c2: #00875f; --c3: #b8468f;\n"
    "  --c4: #9a7400; --c5: #2597b8; --c6: #6f4bc4; --c7: #555 }\n"
    "@media (prefers-color-scheme: dark) { :root {\n"
    "  --paper: #14181d; --ink: #e3e8ee; --faint: #9aa5b1; --rule: #333b45; --mark: #3d3414;\n"
    "  --c0: #5aa9ff; --c1: #ff9150; --c2: #3fcf9a; --c3: #f08ccb;\n"
    "  --c4: #e6c84a; --c5: #7fe0f5; --c6: #b39aff; --c7: #bbb } }\n"
    "body { --page: min(1320px, 100vw - 40px); margin: 0 auto; max-width: 1320px; padding: 4px 16px 32px;\n"
    "  background: var(--paper); color: var(--ink); font: 15px/1.45 system-ui, sans-serif }\n"
    "h1, h2, summary, figcaption, .text { overflow-wrap: anywhere }\n"
    "h1 { font-size: 24px }\n"
    "h2 { font-size: 19px; margin: 24px 0 8px }\n"
    "summary { padding: 3px 0; cursor: pointer }\n"
    "details[open] { padding-bottom: 24px }\n"
    "figcaption, caption { font-size: 15px; font-weight: 600; text-align: left; padding: 4px 0 }\n"
    ".charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr));\n"
    "  gap: 12px 28px; margin-top: 20px }\n"
    "@media (width > 1340px) {\n"
    "  .charts:has(> :nth-child(4):last-child) { grid-template-columns: repeat(4, 1fr) } }\n"
    ".tables { display: flex; flex-wrap: wrap; gap: 16px 48px; align-items: start }\n"
    ".tables figure { width: 340px; max-width: 100% }\n"
    "figure { margin: 0; max-width: 560px }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: 3px clamp(6px, 1vw, 10px); border-bottom: 1px solid var(--rule); text-align: right;\n"
    "  vertical-align: top }\n"
    "th { color: var(--faint); font-weight: 500; vertical-align: bottom }\n"
    "td:not(.text) { white-space: nowrap }\n"
    ".text { text-align: left }\n"
    "th.text { overflow-wrap: normal }\n"
    ".settings th { vertical-align: top }\n"
    ".key { background: var(--mark); text-align: left }\n"
    ".name, .key.text { min-width: 9em }\n"
    ".apart { border-top: 3px solid var(--faint) }\n"
    ".confusion td, .confusion th { padding: .25em .4em }\n"
    ".turned { writing-mode: vertical-rl; rotate: 180deg; white-space: nowrap }\n"
    "@media (max-width: 900px) { .wide-only { display: none } }\n"
    "@media (width > 900px) { .narrow-only { display: none } }\n"
    "svg { overflow: visible }\n"
    "svg text { fill: var(--faint); font-size: 14px }\n"
    ".grid { stroke: var(--rule) }\n"
    ".line polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round;\n"
    "  stroke-linecap: round }\n"
    ".line circle { fill: currentColor }\n"
    ".dots { stroke: currentColor; stroke-width: 5; stroke-linecap: round; opacity: .65 }\n"
    ".diagonal { stroke: var(--faint); stroke-dasharray: 4 4 }\n"
    ".swatch { width: 24px; height: 10px; margin-right: 8px }\n"
    ".run0 { color: var(--c0) }\n"
    ".run1 { color: var(--c1) }\n"
    ".run2 { color: var(--c2) }\n"
    ".run3 { color: var(--c3) }\n"
    ".run4 { color: var(--c4) }\n"
    ".run5 { color: var(--c5) }\n"
    ".run6 { color: var(--c6) }\n"
    ".run7 { color: var(--c7) }\n";

static const char cards[] =
    ".ranking, .ranking tbody { display: block }\n"
    ".ranking tr { display: flex; flex-wrap: wrap; gap: 2px 6px; padding: 6px 0; font-size: 14px;\n"
    "  border-bottom: 1px solid var(--rule) }\n"
    ".ranking .headings { display: none }\n"
    ".ranking td { border: 0; padding: 0 4px }\n"
    ".ranking .name { width: 100%; font-weight: 600 }\n"
    ".ranking [data-heading]::before { content: attr(data-heading) ' '; color: var(--faint) }\n";

void style_print(FILE *page, int table_width) {
  fprintf(page, "<style>\n%s", sheet);
  if (table_width > WIDEST_PAGE)
    fputs(cards, page);
  else
    fprintf(page, "@media (max-width: %dpx) {\n%s}\n", table_width, cards);
  fputs("</style>\n", page);
}
