#include "trainer/report/html.h"

namespace gradatim::trainer {
namespace {

// A class such as "forward" sets --ink, the colour of whatever is drawn inside it.
constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --text: #1c2128; --dim: #5b6572;
        --rule: #e1e4e9; --ink: #2f6fd0; }
@media (prefers-color-scheme: dark) {
  :root { --page: #111418; --card: #1a1f26; --text: #e3e7ec; --dim: #98a2af; --rule: #2e353f;
          --ink: #5b97ee; }
}
.backward, .evaluation { --ink: #e2822b; }
.recompute, .best { --ink: #2ba58a; }
.update { --ink: #b565c9; }
.state, .other { --ink: #8c96a3; }
.scratch { --ink: #c9b037; }
.skipped { --ink: #e5484d; }
.limit { --ink: var(--text); }

body { margin: 0 auto; max-width: 72rem; padding: 1rem; background: var(--page); color: var(--text);
       font: .94rem/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: .5rem 0 0; font-size: 1.5rem; }
h2 { margin: 0; font-size: 1rem; }
p { margin: .15rem 0 .6rem; color: var(--dim); font-size: .87rem; }
main, dl { gap: .75rem; margin: .75rem 0; }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); }
dl { display: flex; flex-wrap: wrap; }
dl div { flex: auto; }
section, dl div { padding: .8rem 1rem; background: var(--card); border: 1px solid var(--rule);
                  border-radius: 8px; }
.wide { grid-column: 1 / -1; }
.part { margin: 1.75rem 0 0; font-size: 1.2rem; }
.warning { margin: .75rem 0; padding: .6rem 1rem; background: var(--card); color: var(--text);
           border-left: 4px solid #e2822b; font-size: inherit; }
ul { margin: 0 0 .6rem; padding-left: 1.2rem; font-size: .87rem; }
h3 { margin: .4rem 0 .1rem; color: var(--dim); font-size: .8rem; font-weight: 400; }
article { display: grid; grid-template-columns: repeat(auto-fit, minmax(14rem, 1fr)); gap: 0 .75rem;
          padding: .3rem 0 .75rem; border-top: 1px solid var(--rule); }
pre { margin: 0; padding: .4rem .6rem; min-height: 1.4em; max-height: 14rem; overflow-y: auto;
      background: var(--page); border-radius: 4px; font-size: .82rem; white-space: pre-wrap; }
dt { color: var(--dim); font-size: .8rem; }
dd { margin: 0; font-size: 1.1rem; font-weight: 600; }

table { width: 100%; border-collapse: collapse; font-size: .87rem; }
th { color: var(--dim); font-weight: 400; text-align: left; }
th, td { padding: .25rem .6rem .25rem 0; vertical-align: top; }
tr + tr { border-top: 1px solid var(--rule); }
.word, .number { width: 1%; white-space: nowrap; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.setting td { width: 50%; white-space: pre-wrap; }
.bar { height: 4px; min-width: 1px; margin-top: 2px; background: var(--ink); }
@media (max-width: 36rem) {
  :root { font-size: 14px; }
  section, dl div { padding: .7rem; }
  .optional { display: none; }
}

figure { margin: 0; padding: .7rem 1rem 40px 48px; }
figure > svg { display: block; width: 100%; height: 13rem; }
svg { overflow: visible; }
text { fill: var(--dim); font-size: 12px; }
line { stroke: var(--rule); }
path { vector-effect: non-scaling-stroke; stroke-linejoin: round; stroke-linecap: round; }
.line, .dashes, .dots, .bars { fill: none; stroke: var(--ink); stroke-width: 1.75; }
.dashes { stroke-width: 1; stroke-dasharray: 4 4; }
.dots { stroke-width: 6; }
.dots.best { stroke-width: 11; }
.bars { opacity: .45; }
.area { fill: var(--ink); }
.band { fill: var(--ink); stroke: var(--ink); opacity: .25; }
.legend { margin-bottom: 0; }
.legend span { display: inline-block; margin-right: 1rem; }
.legend span::before { content: ""; display: inline-block; width: .7em; height: .7em;
                       margin-right: .4em; border-radius: 2px; background: var(--ink); }
.legend .limit::before { height: .3em; background: none; border-top: 1px dashed var(--ink); }
)";

}  // namespace

std::string Html::safe(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      escaped += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

Html page(std::string_view title, const Html& body) {
  return Html(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title>
<style>{1}</style>
</head>
<body>
<h1>{0}</h1>
{2}</body>
</html>
)",
              title, Html::literal(kStyle), body);
}

}  // namespace gradatim::trainer
