#pragma once

// A list of plain records as one field of a PeerMessage. The store's protocol already takes all nodes to have one byte
// order.

#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

namespace dlrun::store {

template <typename Record>
std::string pack(const std::vector<Record>& records) {
  static_assert(std::has_unique_object_representations_v<Record>);
  if (records.empty()) return {};
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record)};
}

template <typename Record>
std::vector<Record> unpack(const std::string& field) {
  std::vector<Record> records(field.size() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), field.data(), records.size() * sizeof(Record));
  return records;
}

}  // namespace dlrun::store
