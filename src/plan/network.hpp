#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// One address of one network interface.
struct Interface {
  std::string name;
  std::string address;  // Numeric IPv4 or IPv6.
  int prefix_length = 0;

  bool is_loopback() const { return address.starts_with("127.") || address == "::1"; }
  bool is_ipv6() const { return address.find(':') != std::string::npos; }

  // Whether `other` is in this interface's subnet.
  bool is_neighbour(const std::string& other) const;
  // Equal for interfaces of one subnet. It is not text.
  std::string subnet_key() const;
};

// What the other nodes have found of one node's addresses. Both are empty on one machine, unless --iface chooses.
struct Reachability {
  std::vector<std::string> reached;  // The one on the job's network comes first.
  std::vector<std::string> unreached;

  bool reaches(const std::string& address) const;
};

// The value of --iface: names and CIDR blocks, any of which may match. Empty admits every interface.
class InterfaceFilter {
 public:
  static std::optional<InterfaceFilter> parse(std::string_view text);

  bool empty() const { return text_.empty(); }
  bool admits(const Interface& interface) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<Interface> patterns_;  // Each has either a name or an address.
};

// "eth0 (10.0.0.1), ib0 (10.1.0.1)".
std::string describe(const std::vector<Interface>& interfaces);

}  // namespace dlrun
