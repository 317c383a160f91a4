#include "ctl/page.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "ctl/summary.hpp"
#include "ctl/timeline.hpp"

namespace dlrun::ctl {
namespace {

// A browser does not undo escapes here, so it has no quotation mark, ampersand or angle bracket.
constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --line: #8884; --faint: #777f8a; --fault: #d6453d; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 20px auto; padding: 0 20px; }
h1 { font-size: 21px; margin: 0; } h2 { font-size: 16px; margin: 20px 0 6px; } h3 { font-size: 14px; margin: 12px 0 4px; }
p { margin: 2px 0; color: var(--faint); overflow-wrap: anywhere; }
pre { font-size: 12px; margin: 0; padding: 6px 10px; background: #8881; white-space: pre-wrap; overflow-wrap: anywhere; }
.tables { display: flex; flex-wrap: wrap; gap: 0 48px; align-items: flex-start; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th { font-size: 11px; color: var(--faint); } th, td { text-align: left; padding: 2px 14px 2px 0; vertical-align: top; }
td { border-top: 1px solid var(--line); } .said { white-space: pre-wrap; overflow-wrap: anywhere; }
summary { margin-top: 20px; font-weight: bold; cursor: pointer; }
.swatch { border-left: 10px solid var(--colour); padding-left: 8px; }
svg { width: 100%; font-size: 12px; } text { fill: currentColor; pointer-events: none; } rect { fill: var(--colour); }
.label { text-anchor: end; } .tick { text-anchor: middle; } .faint { fill: var(--faint); }
.training { --colour: #3b9a6b; } .queued { --colour: #aab0b8; } .start { --colour: #7db6e3; } .saving { --colour: #2f62b8; }
.detection { --colour: var(--fault); } .restart { --colour: #9a6fc4; } .redone { --colour: #eda63a; }
.attempt { --colour: #8883; stroke: Canvas; } .failed { --colour: #d6453d33; } .node { --colour: #7f93ab77; }
.fault { stroke: var(--fault); stroke-width: 3; } .checkpoint { fill: #2f62b8; }
.rate { fill: none; stroke: #3b9a6b; stroke-width: 1.5; } .grid { stroke: var(--line); }
)";

Element as_table(const Rows& rows) {
  Element table{"table"};
  for (const auto& cells : rows) {
    Element& row = table.add("tr");
    for (const auto& cell : cells) row.add(&cells == rows.data() ? "th" : "td", {}, cell);
  }
  return table;
}

Element section(const char* id, const char* heading) { return {"section", {{"id", id}}, "", {{"h2", {}, heading}}}; }

// It is also the timeline's legend.
Element time_section(const Account& account) {
  Element time = section("time", "Where the time went");
  Element& table = time.children.emplace_back(as_table(time_rows(account)));
  for (std::size_t index = 0; index < kUses.size(); ++index)
    table.children[index + 1].children[0].attributes = {{"class", format("swatch {}", kUses[index].key)}};
  return time;
}

Element messages_of(const History& history, const std::vector<Event>& events) {
  Element details{"details", {{"id", "messages"}}, "", {{"summary", {}, "Messages, signals and changes of head"}}};
  Element& table = details.add("table");
  for (const auto& [time, name, attempt, fields] : events) {
    const std::string host = text_at(fields, "host");
    std::string said;
    if (name == "message") said = text_at(fields, "text");
    if (name == "signal") said = text_at(fields, "signal") + (host.empty() ? "" : " on " + host);
    if (name == "head")
      said = text_at(fields, "reason") == "moved" ? "the head moved to " + host : host + " took over as head";
    if (said.empty()) continue;
    Element& row = table.add("tr");
    row.add("td", {{"title", describe_moment(time)}}, "+" + describe_roughly(time - history.time.begin));
    row.add("td", {{"class", "said"}}, said);
  }
  return details;
}

}  // namespace

Result<std::string> make_page(const History& history, const std::vector<Event>& events) {
  const Account account = account_for(history);
  Element html{"html", {{"lang", "en"}}};
  Element& head = html.add("head");
  head.add("meta", {{"charset", "utf-8"}});
  head.add("meta",
           {{"http-equiv", "Content-Security-Policy"}, {"content", "default-src 'none'; style-src 'unsafe-inline'"}});
  head.add("meta", {{"name", "viewport"}, {"content", "width=device-width"}});
  head.add("title", {}, "dlrun job " + history.id);
  head.add("style", {}, kStyle);

  Element& body = html.add("body");
  body.add("h1", {}, headline_of(history));
  body.add("p").add("code", {}, command_of(history));
  body.add("p", {},
           format("Began at {} on {}; {} in all", describe_moment(history.time.begin),
                  text_at(history.job.fields, "host"), describe_roughly(account.total)));
  body.children.emplace_back(section("timeline", "Timeline")).children.push_back(draw_timeline(history, account));
  auto& tables = body.add("div", {{"class", "tables"}}).children;
  tables.push_back(time_section(account));
  tables.emplace_back(section("attempts", "Attempts")).children.push_back(as_table(attempt_rows(history)));
  if (const auto troubles = troubles_of(history); !troubles.empty()) {
    Element& list = body.children.emplace_back(section("troubles", "What went wrong"));
    for (const auto& [heading, lines] : troubles) {
      list.add("h3", {}, heading);
      if (!lines.empty()) list.add("pre", {}, join(lines, "\n"));
    }
  }
  body.children.push_back(messages_of(history, events));
  return as_html(html);
}

}  // namespace dlrun::ctl
