#pragma once

#include "record/account.hpp"
#include "record/report.hpp"

namespace dlrun {

// Writes a journal as a head would. Times are in seconds from its beginning.
struct Story {
  static constexpr Milliseconds kBeginning = 1'767'225'600'000;

  std::string text;
  int attempt = 0;

  Story() { run(0, 0); }

  Story& at(double time, std::string event, const char* fields = "{}") {
    return add(time, std::move(event), Json::parse(fields));
  }
  Story& add(double time, std::string event, Json fields) {
    text += as_line({kBeginning + std::llround(time * kSecond), std::move(event), attempt, std::move(fields)});
    return *this;
  }
  Story& run(double time, int requeue) {
    attempt = 0;
    return add(time, "job", {{"job_id", "7-a"}, {"requeue", requeue}, {"node_timeout", 30}}).at(time, "attempt");
  }
  Story& restart(double time) {
    ++attempt;
    return at(time, "attempt");
  }
  Story& launch(double time) { return at(time, "launched", R"({"world_size":2,"hosts":["n1","n2"]})"); }
  Story& sign(double time, const char* sign) { return add(time, "training", {{"sign", sign}}); }
  Story& save(double time, const std::string& path, double seconds) {
    return add(time, "checkpoint", {{"path", path}, {"seconds", seconds}});
  }
  Story& resume(double time, const std::string& path) { return add(time, "resumed", {{"path", path}}); }
  Story& fail(double time, double unnoticed = 0) {
    return add(time, "ended", {{"status", "failed"}, {"unnoticed", unnoticed}});
  }
  Story& finish(double time) { return at(time, "ended", R"({"status":"ok"})").at(time, "end", R"({"status":"ok"})"); }

  History history() const { return read_history(read_events(text)); }
  Json report() const { return make_report(history()); }

  // As in "training 90 start 10", without the parts that are 0.
  std::string parts() const {
    const Account account = account_for(history());
    std::string words;
    Milliseconds sum = 0;
    for (const auto& [use, key, name] : kUses) {
      const auto time = account.time_of(use);
      sum += time.value_or(0);
      if (time != 0) words += std::string(" ") + key + " " + (time ? std::to_string(*time / kSecond) : "null");
    }
    return sum == account.total ? words.substr(1) : "they do not add up";
  }
};

}  // namespace dlrun
