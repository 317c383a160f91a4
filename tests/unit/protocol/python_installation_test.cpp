#include "protocol/python_installation.hpp"

#include <doctest/doctest.h>

#include "base/format.hpp"

namespace dlrun {
namespace {

using Origin = PythonInstallation::Origin;

PythonInstallation python(const char* version, const std::vector<std::string>& metadata = {},
                          Origin origin = Origin::kUser) {
  PythonInstallation installation{"python", version, origin};
  note_packages(metadata, installation);
  return installation;
}

std::string verdict(const std::vector<PythonInstallation>& pythons) {
  std::vector<NodePython> nodes;
  for (int agent = 0; agent < std::ssize(pythons); ++agent)
    nodes.push_back({agent, format("n{}", agent), pythons[agent]});
  std::string text;
  for (const auto& mismatch : compare_pythons(nodes)) text += mismatch.host + (mismatch.is_fatal ? "!" : "?");
  return text;
}

TEST_CASE("another release of Python is fatal, and another patch level is not") {
  CHECK(verdict({python("3.12.1"), python("3.11.9"), python("3.11.2"), python("3.11.2")}) == "n0!n1?");
  CHECK(verdict({python(""), python(""), python("3.11.2")}).empty());
}

TEST_CASE("of two copies of a package, the first on sys.path counts") {
  const auto shadowed = python("3.11.2", {"torch-2.9.0.dist-info", "torch-1.13.0-py3.11.egg-info"});
  CHECK(verdict({shadowed, python("3.11.2", {"Torch-2.9.0+cpu.dist-info"})}).empty());
  CHECK(verdict({shadowed, python("3.11.2", {"torch-1.13.0.dist-info"})}) == "n1!");
}

TEST_CASE("a Python of another origin must have the very same packages as the user's") {
  const auto users = python("3.11.2", {"mine-1.dist-info"});
  const auto systems = python("3.11.2", {}, Origin::kSystem);
  CHECK(verdict({systems, systems, users}) == "n0!n1!");
  CHECK(verdict({users, python("3.11.2", {"mine-1.dist-info"}, Origin::kNode)}).empty());
}

}  // namespace
}  // namespace dlrun
