#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.hpp"

namespace dlrun::ctl {

// An element of a page. No text or value can become markup.
struct Element {
  using Attributes = std::vector<std::pair<std::string, std::string>>;

  std::string name;
  Attributes attributes;
  std::string text;  // It comes before the children.
  std::vector<Element> children;

  // The reference lasts until this element gets another child.
  Element& add(std::string child_name, Attributes child_attributes = {}, std::string child_text = "") {
    return children.emplace_back(Element{std::move(child_name), std::move(child_attributes), std::move(child_text)});
  }
};

// It loads libxml2, so that the other commands need only the C library.
Result<std::string> as_html(const Element& root);

}  // namespace dlrun::ctl
