#include "variables/network.hpp"

#include <doctest/doctest.h>

namespace dlrun {
namespace {

const std::vector<Interface> kAddresses{{"lo", "127.0.0.1"},    {"eth0", "10.0.0.1"},  {"eth0", "10.9.0.1"},
                                        {"eth0:1", "10.1.0.1"}, {"eth01", "10.2.0.1"}, {"docker0", "172.17.0.1"},
                                        {"lo", "::1"},          {"eth0", "fd00::1"}};

std::string given(std::vector<std::string> reached, const Environment& settings = {}) {
  const auto defaults = nccl_defaults(settings, {std::move(reached)}, kAddresses);
  if (!defaults) return "none works";
  return lookup(*defaults, kNcclInterfaces).value_or("unset") + lookup(*defaults, "NCCL_SOCKET_FAMILY").value_or("");
}

TEST_CASE("NCCL is left alone where its own choice works, and otherwise keeps what works of it") {
  CHECK(given({"10.0.0.1", "10.1.0.1", "10.2.0.1"}) == "unset");
  CHECK(given({"10.0.0.1", "10.2.0.1"}) == "=eth0,eth01");
  CHECK(given({"10.0.0.1"}) == "=eth0");
  CHECK(given({"172.17.0.1"}) == "=docker0");
  CHECK(given({"10.1.0.1"}) == "^=lo,eth0,eth01,docker0");
  CHECK(given({"fd00::1"}) == "=eth0AF_INET6");
  CHECK(given({"10.9.0.1"}) == "none works");
}

TEST_CASE("NCCL's settings hold") {
  Environment settings;
  add_nccl_file("#NCCL_SOCKET_IFNAME=a\nNCCL_DEBUG=INFO\n\n", settings);
  CHECK(given({"10.0.0.1"}, settings) == "=eth0");
  add_nccl_file("NCCL_SOCKET_IFNAME==eth01\r\nNCCL_SOCKET_IFNAME=eth", settings);
  CHECK(given({"10.0.0.1"}, settings) == "unset");
  CHECK(describe(nccl_choice(settings, kAddresses)) == "eth01 (10.2.0.1)");
  CHECK(given({"10.0.0.1"}, {{"NCCL_COMM_ID", "10.0.0.2:1"}}) == "unset");
  CHECK(given({"fd00::1"}, {{"NCCL_SOCKET_FAMILY", "AF_INET"}}) == "none works");
}

TEST_CASE("Gloo is given a name only if its first address works, and is of the job's family") {
  CHECK(nameable_interface("eth0", {{"10.9.0.1", "10.0.0.1"}}, kAddresses) == "eth0");
  CHECK(nameable_interface("eth0", {{"10.9.0.1", "10.2.0.1"}}, kAddresses) == "eth01");
  CHECK_FALSE(nameable_interface("eth0", {{"10.9.0.1"}}, kAddresses));
  CHECK_FALSE(nameable_interface("eth0", {{"fd00::1", "10.0.0.1"}}, kAddresses));
}

}  // namespace
}  // namespace dlrun
