#include "machine/python_command.hpp"

#include <doctest/doctest.h>

#include "base/text.hpp"

namespace dlrun {
namespace {

// "INTERPRETER WORDS|HEAD", or "none".
std::string parsed(std::string_view command, std::string_view start = "") {
  const auto views = split_words(command);
  const std::vector<std::string> words(views.begin(), views.end());
  const auto python = parse_python_command(words[0], words, start);
  return python ? join(python->interpreter, ",") + "|" + std::to_string(python->head) : "none";
}

TEST_CASE("Python's options end at the script, the module or the code") {
  CHECK(parsed("python train.py -m x") == "python|2");
  CHECK(parsed("/env/python3.13t -u -m train x") == "/env/python3.13t,-u|4");
  CHECK(parsed("python -umtrain x") == "python,-u|2");
  CHECK(parsed("python -Oc pass x") == "python,-O|3");
  CHECK(parsed("python -W error -Ximporttime a.py") == "python,-W,error,-Ximporttime|5");
  CHECK(parsed("python --check-hash-based-pycs never a.py") == "python,--check-hash-based-pycs,never|4");
  CHECK(parsed("python -- -a.py x") == "python|3");
}

TEST_CASE("the script or the module is named") {
  const auto named = [](const std::vector<std::string>& words, std::string_view start = "") {
    const auto python = parse_python_command(words[0], words, start).value();
    return python.script + "|" + python.module;
  };
  CHECK(named({"python", "-Wm", "a.py", "-m", "b"}) == "a.py|");
  CHECK(named({"python", "--", "-a.py"}) == "-a.py|");
  CHECK(named({"python", "-um", "a.b", "c"}) == "|a.b");
  CHECK(named({"python", "-ma.b", "c"}) == "|a.b");
  CHECK(named({"python", "-c", "pass", "c"}) == "|");
  CHECK(named({"./tool", "c"}, "#!/usr/bin/env python3") == "./tool|");
}

TEST_CASE("a Python without a program, or another program, cannot be forked") {
  for (const char* command : {"python", "python -u", "python - x", "python -m", "python -W", "python --",
                              "python3-config a.py", "python_job.sh a.py", "bash a.py"}) {
    CHECK(parsed(command) == "none");
  }
}

TEST_CASE("a #! line may name Python") {
  CHECK(parsed("./tool x", "#!/env/bin/python3.12\nimport a") == "/env/bin/python3.12|1");
  CHECK(parsed("./tool", "#! /usr/bin/env python3") == "/usr/bin/env,python3|1");
  CHECK(parsed("./tool", "#!/usr/bin/python3 -W error\n") == "/usr/bin/python3,-W error|1");
  for (const char* start : {"#!/bin/sh\npython", "#!", "#!\n", "#!/usr/bin/env bash", "import a"})
    CHECK(parsed("./tool", start) == "none");
}

}  // namespace
}  // namespace dlrun
