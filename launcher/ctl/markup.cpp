#include "ctl/markup.hpp"

#include <libxml/xmlwriter.h>

#include "base/text.hpp"
#include "devices/library.hpp"

#define LOADED(function) library.find<decltype(function)>(#function)

namespace dlrun::ctl {
namespace {

const xmlChar* as_xml(const std::string& text) { return reinterpret_cast<const xmlChar*>(text.c_str()); }

std::string printable_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (const auto line : split(text, '\n')) lines.push_back(printable(line));
  return join(lines, "\n");
}

void write(const Library& library, xmlTextWriterPtr writer, const Element& element) {
  LOADED(xmlTextWriterStartElement)(writer, as_xml(element.name));
  for (const auto& [name, value] : element.attributes)
    LOADED(xmlTextWriterWriteAttribute)(writer, as_xml(name), as_xml(printable(value)));
  if (!element.text.empty()) LOADED(xmlTextWriterWriteString)(writer, as_xml(printable_lines(element.text)));
  for (const Element& child : element.children) write(library, writer, child);
  // HTML has no short form for an element that could have content, and no end tag for one that cannot.
  (element.name == "meta" ? LOADED(xmlTextWriterEndElement) : LOADED(xmlTextWriterFullEndElement))(writer);
}

}  // namespace

Result<std::string> as_html(const Element& root) {
  Library library("libxml2.so.2");
  if (!library) library = Library("libxml2.so.16");  // Its name since version 2.14.
  if (!library) return Error{"the page needs libxml2", "install it, or run dlrun-ctl on a host that has it"};
  xmlBufferPtr buffer = LOADED(xmlBufferCreate)();
  xmlTextWriterPtr writer = LOADED(xmlNewTextWriterMemory)(buffer, 0);
  write(library, writer, root);
  LOADED(xmlFreeTextWriter)(writer);
  std::string page = "<!DOCTYPE html>\n";
  page.append(reinterpret_cast<const char*>(LOADED(xmlBufferContent)(buffer))).append("\n");
  LOADED(xmlBufferFree)(buffer);
  return page;
}

}  // namespace dlrun::ctl
