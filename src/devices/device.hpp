#pragma once

#include <string>
#include <vector>

#include "base/format.hpp"

namespace dlrun {

// A GPU that this process may open, before any mask.
struct Device {
  std::string uuid;  // Empty if unknown.
  std::string bus;   // Likewise.
  std::string model;
  std::vector<std::string> mig_instances;
};

// The one spelling of a PCI address, which sorts as the addresses do.
inline std::string bus_name(unsigned domain, unsigned bus, unsigned slot) {
  return format("{:08x}:{:02x}:{:02x}", domain, bus, slot);
}

}  // namespace dlrun
