#include <cmath>

#include "checkpoints/names.hpp"
#include "checkpoints/retention.hpp"
#include "support.hpp"

namespace dlrun {
namespace {

// "a", "b", ... in order of age. The first has the highest step, as before a script rolls back.
std::vector<Committed> with_losses(const std::vector<std::optional<double>>& losses) {
  std::vector<Committed> checkpoints;
  for (int index = 0; index < std::ssize(losses); ++index) {
    Committed checkpoint{std::string(1, static_cast<char>('a' + index)),
                         {.step = index == 0 ? 100 : index, .sequence = index}};
    if (const auto loss = losses[index]) checkpoint.summary.metrics = {{"other", 0}, {"loss", *loss}};
    checkpoints.push_back(checkpoint);
  }
  return checkpoints;
}

TEST_CASE("checkpoint names") {
  CHECK(checkpoint_name(100, 0x3fa9c2d1) == "step-00000100-3fa9c2d1");
  CHECK(checkpoint_step(checkpoint_name(INT64_MAX, 1)) == INT64_MAX);
  for (const char* name : {"", "step-", "step-100-3fa9c2d1", "step-00000100-3FA9C2D1", "step-00000100-3fa9c2d1.bak",
                           "step--0000100-3fa9c2d1", "step-99999999999999999999-3fa9c2d1", "step-00000100-../../.."}) {
    CHECK_MESSAGE(!is_checkpoint_name(name), name);
  }
}

TEST_CASE("a published name has one spelling, and stays out of dlrun's way") {
  for (const char* name : {"a/b", "./a//b/", "/out/a/./b", "//out/a/b"}) {
    CHECK(value_of(normalise_name("/out", name)) == "a/b");
  }
  for (const char* name : {"checkpoints/best", ".dlrun2", "a/.dlrun", "..a"}) CHECK(normalise_name("/out", name));
  for (const char* name : {"", ".", "/out", "/outer/a", "a/../b", "/out/../a", "./.dlrun", ".dlrun/a", "checkpoints/",
                           "checkpoints/step-00000100-3fa9c2d1", "checkpoints/step-00000100-3fa9c2d1/a"}) {
    CHECK_MESSAGE(!normalise_name("/out", name), name);
  }
  CHECK(has(outcome(normalise_name("/out", std::string("a\0b", 3))), "NUL"));
  CHECK(has(outcome(normalise_name("/out", std::string(256, 'a'))), "255"));
}

TEST_CASE("--keep-best is read") {
  const KeepBest rule = parse_keep_best("2:val:acc:max").value_or(KeepBest{});
  CHECK((rule.count == 2 && rule.metric == "val:acc" && rule.highest));
  for (const char* text : {"", "2", "2:min", "2::min", "0:a:min", "-1:a:min", "2:a:best", ":a:min"}) {
    CHECK_MESSAGE(!parse_keep_best(text), text);
  }
}

TEST_CASE("retention") {
  const auto all = with_losses({1, NAN, 1, {}, INFINITY, 5});
  CHECK(choose_expired(all, {}, "").empty());
  CHECK(choose_expired({}, {.last = 1}, "").empty());
  CHECK(choose_expired(all, {.last = 2}, "b") == Names{"a", "c"});
  CHECK(choose_expired(all, {.last = 0}, "") == Names{"a", "b", "c", "d", "e"});
  CHECK(choose_expired(all, {.best = KeepBest{1, "loss"}}, "") == Names{"a", "b", "e"});
  CHECK(choose_expired(all, {.last = 1, .best = KeepBest{1, "loss", true}}, "") == Names{"a", "b", "c", "d"});
  CHECK(choose_expired(all, {.best = KeepBest{9, "loss", true}}, "") == Names{"b"});
  CHECK(choose_expired(all, {.best = KeepBest{1, "mistyped"}}, "").empty());
  CHECK(choose_expired(all, {.last = 1, .best = KeepBest{1, "mistyped"}}, "").empty());
}

}  // namespace
}  // namespace dlrun
