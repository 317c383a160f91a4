#include <doctest/doctest.h>

#include "journals.hpp"
#include "record/thinning.hpp"

namespace dlrun {
namespace {

// Start-up until 10, saves that end at 40 and 70, and a hang at 90 that is found at 100.
Story until_failure() {
  Story story;
  story.launch(2).sign(5, "optimizer").sign(10, "framework").save(40, "a", 3).save(70, "b", 3).fail(100, 10);
  return story;
}

TEST_CASE("a script that shows nothing trains from its launch") {
  CHECK(Story().launch(2).finish(100).parts() == "training 98 start 2 saving null");
  CHECK(describe(account_for(Story().launch(0).fail(5).restart(5).launch(5).fail(9).history())) ==
        "time: 9.0s in all; running 9.0s (100%); how much was redone is not known");
  CHECK(Story().fail(4).parts() == "start 4 saving null");
  CHECK(Story().launch(2).fail(50).restart(51).launch(52).finish(100).parts() ==
        "training 96 start 2 saving null restart 2 redone null");
}

TEST_CASE("start-up ends at the best sign before the first save") {
  const auto start_of = [](Story& story) { return account_for(story.finish(100).history()).time_of(Use::kStart); };
  CHECK(start_of(Story().launch(2).sign(4, "collective")) == 4000);
  CHECK(start_of(Story().launch(2).sign(4, "collective").sign(6, "optimizer").resume(8, "a").resume(50, "b")) == 8000);
  CHECK(start_of(Story().launch(2).sign(6, "optimizer").sign(99, "collective")) == 6000);
  CHECK(start_of(Story().launch(2).save(20, "a", 1).resume(90, "a")) == 2000);
  CHECK(start_of(Story().launch(2).sign(9, "framework").resume(50, "a")) == 9000);
}

TEST_CASE("what follows the checkpoint that is resumed from is redone") {
  const auto resuming = [](const char* path) {
    Story story = until_failure().restart(103).launch(104);
    if (*path != '\0') story.resume(110, path);
    return story.sign(110, "framework").finish(200).parts();
  };
  CHECK(resuming("b") == "training 144 start 10 saving 6 detection 10 restart 10 redone 20");
  CHECK(resuming("a copy of b") == resuming("b"));
  CHECK(resuming("a") == "training 117 start 10 saving 6 detection 10 restart 10 redone 47");
  CHECK(resuming("") == "training 90 start 10 saving 6 detection 10 restart 10 redone 74");
}

TEST_CASE("an attempt that fails in its start-up loses no checkpoint") {
  Story story = until_failure().restart(103).launch(104).sign(106, "optimizer").fail(108).restart(109).launch(110);
  CHECK(story.resume(120, "b").sign(120, "framework").finish(200).parts() ==
        "training 134 start 10 saving 6 detection 10 restart 20 redone 20");
}

TEST_CASE("of several trainings, the newest checkpoint counts") {
  Story story = until_failure().restart(103).launch(104).resume(110, "a").sign(110, "framework").resume(111, "b");
  CHECK(story.finish(200).parts() == "training 144 start 10 saving 6 detection 10 restart 10 redone 20");
}

TEST_CASE("a checkpoint from before the job is no later one") {
  Story story;
  story.launch(0).resume(0, "base").save(20, "a", 0).fail(50).restart(50).launch(50).resume(50, "base");
  CHECK(story.finish(100).parts() == "training 50 redone 50");
}

TEST_CASE("a job that fails for good has redone nothing") {
  CHECK(until_failure().at(102, "end").parts() == "training 74 start 10 saving 6 detection 12");
}

TEST_CASE("saves that overlap count once, and a wait for a save is no stall") {
  Story story;
  story.launch(0).save(26, "rank1", 1).save(30, "rank0", 10).at(33, "stall", R"({"seconds":14,"seconds_ago":1})");
  CHECK(story.finish(100).parts() == "training 86 saving 10 detection 4");
  CHECK(describe(account_for(story.history())) == "time: 1m40s in all; training 1m26s (86%), saving 10s, stalled 4.0s");
}

TEST_CASE("a requeued job has waited in the queue, and its save at the stop loses nothing") {
  Story story;
  story.at(0, "queued").at(20, "granted").launch(21).sign(25, "framework");
  story.at(50, "ended", R"({"status":"stopped"})").save(55, "a", 3).at(56, "end", R"({"status":"stopped"})");
  story.run(156, 1).launch(157).resume(160, "a").sign(160, "framework").finish(200);
  CHECK(story.parts() == "training 67 queued 120 start 5 saving 3 restart 5");
  const Json attempts = story.report()["attempts"];
  CHECK(attempts[0]["status"] == "stopped");
  CHECK(attempts[1]["attempt"] == 0);
  CHECK(attempts[1]["requeue"] == 1);
}

TEST_CASE("the attempt in which the head was lost is told by its events") {
  const auto taken_over = [](double time) {
    Story story;
    story.launch(0).sign(0, "framework").save(40, "a", 0).at(60, "step");
    story.at(time, "head", R"({"host":"n2","reason":"took_over","unnoticed":30})").at(time, "attempt").fail(time);
    story.at(time, "result", R"({"status":"failed","hosts":[]})").restart(time).launch(time);
    return story.resume(time, "a").sign(time, "framework").finish(200);
  };
  CHECK(taken_over(100).parts() == "training 140 detection 30 redone 30");
  CHECK(taken_over(70).parts() == "training 170 detection 10 redone 20");
  const Json attempts = taken_over(100).report()["attempts"];
  REQUIRE(attempts.size() == 2);
  CHECK(attempts[0]["seconds"] == 100);
  CHECK(attempts[0]["hosts"] == Json{"n1", "n2"});
  CHECK(attempts[0]["last_checkpoint"] == "a");
}

TEST_CASE("the findings of each head are joined") {
  Story story;
  story.at(1, "findings", R"({"write_conflicts":[1]})").at(2, "findings", R"({"write_conflicts":[1,2]})");
  story.at(3, "head").at(4, "findings", R"({"write_conflicts":[3]})");
  CHECK(story.report()["write_conflicts"] == Json{1, 2, 3});
  story.text = thin_out(story.text, 0);
  CHECK(story.report()["write_conflicts"] == Json{1, 2, 3});
}

TEST_CASE("a journal without an end is that of a running job, or of a lost one") {
  const auto events = read_events(until_failure().restart(103).text);
  const Json running = make_report(read_history(events, Story::kBeginning + 120 * kSecond));
  CHECK(running["status"] == "running");
  CHECK(running["time"]["total"] == 120);
  CHECK(running["attempts"][0]["status"] == "failed");
  CHECK(make_report(read_history(events))["attempts"][1]["status"] == "lost");
}

TEST_CASE("a journal that is cut anywhere, or has zeros in it, gives its whole lines") {
  const std::string text = until_failure().text;
  for (std::size_t size = 0; size < text.size(); size += 7) {
    const std::string cut = text.substr(0, size);
    const auto whole = std::ranges::count(cut, '\n') + (text[size] == '\n' ? 1 : 0);
    CHECK(std::ssize(read_events(cut)) == whole);
  }
  CHECK(read_events(text.substr(0, 30) + std::string(99, '\0') + text).size() == read_events(text).size());
}

TEST_CASE("values of the wrong type do no harm") {
  Story story;
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  story.text += R"({"time":"2026-01-01T00:00:00.000Z","event":"result","attempt":0,"cause":)" + deep + "}\n[]\n";
  for (const char* event : {"launched", "checkpoint", "stall", "ended", "result", "job", "findings", "end"})
    story.at(1, event, R"({"hosts":[1],"path":{},"seconds":1e300,"unnoticed":-4,"status":[],"requeue":"x"})");
  CHECK(story.report()["time"]["total"] == 1);
}

TEST_CASE("thinning keeps the report") {
  Story story;
  story.launch(1).sign(2, "framework");
  for (int second = 3; second < 1200; ++second) {
    story.save(second, std::to_string(second), 0.25).at(second, "step").at(second, "message");
    if (second == 300) story.at(second, "stall", R"({"seconds":0.5,"seconds_ago":0.25})");
    if (second == 600)
      story.fail(second).restart(second).launch(second).resume(second, "123").sign(second, "framework");
  }
  story.finish(1200);
  const Json report = story.report();
  const std::size_t size = story.text.size() / 8;
  story.text = thin_out(story.text, size);
  CHECK(story.text.size() <= size);
  CHECK(story.report() == report);
  std::int64_t saves = 0;
  const History history = story.history();
  for (const PastAttempt& attempt : history.attempts) {
    for (const auto& checkpoint : attempt.checkpoints) saves += checkpoint.count;
  }
  CHECK(saves == 1197);
}

TEST_CASE("when the attempts alone are too large, the oldest lose their details") {
  Story story;
  const Json cause{{"summary", "why"}, {"lines", {std::string(10'000, 'x')}}};
  for (int second = 0; second < 10; ++second) story.add(second, "result", {{"cause", cause}}).restart(second);
  story.text = thin_out(story.text, 30'000);
  const Json attempts = story.report()["attempts"];
  CHECK(story.text.size() <= 30'000);
  CHECK(attempts[0]["cause"]["summary"] == "why");
  CHECK(attempts[9]["cause"] == cause);
}

}  // namespace
}  // namespace dlrun
