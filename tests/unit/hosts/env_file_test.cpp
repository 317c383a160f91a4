#include "hosts/env_file.hpp"

#include "helpers.hpp"

namespace dlrun {
namespace {

std::string variables(std::string_view content) {
  const TemporaryFile file(content);
  const auto environment = read_env_file(file.path());
  if (!environment) return file.anonymous(show(environment.error()));
  std::string text;
  for (const auto& [name, value] : *environment) text += format("{}<{}>", name, value);
  return text;
}

}  // namespace

TEST_CASE("env files may be written for a shell or for dotenv") {
  CHECK(variables("").empty());
  CHECK(variables("# note\n\nA=1\nexport B=2\n  C = 3 \nexport\tD\u00a0=\u00a04\u00a0") == "A<1>B<2>C<3>D<4>");
  CHECK(variables("\ufeffA=1\r\nb='2'\r\n") == "A<1>b<2>");
  CHECK(variables("export=1\nexported=2\nA=old\nA=new\n") == "A<new>export<1>exported<2>");
  CHECK(variables("A=\nB= # none\nC=''\nD=") == "A<>B<>C<>D<>");
}

TEST_CASE("a bare value runs to a comment or the end of its line") {
  CHECK(variables("A=x  y\u00a0z # note\nB=a#b\nC=#c\nD=a==\n") == "A<x  y\u00a0z>B<a#b>C<#c>D<a==>");
  CHECK(variables(R"(A={"k": 'v'} \n $HOME ${B} `c`)") == R"(A<{"k": 'v'} \n $HOME ${B} `c`>)");
  CHECK(variables("A=\u00e0") == "A<\u00e0>");  // Its last byte is that of a no-break space.
}

TEST_CASE("quotes keep blanks and lines, and only double ones know escapes") {
  CHECK(variables("A=' x # y ' # note\nB=\"1\n\n2\"\nC='1\n2'") == "A< x # y >B<1\n\n2>C<1\n2>");
  CHECK(variables(R"(A="\n\t\r\"\\\$HOME \d $B 'c'")") == "A<\n\t\r\"\\$HOME \\d $B 'c'>");
  CHECK(variables(R"(A='\n"\')") == R"(A<\n"\>)");
}

TEST_CASE("what shells print and source is read as they mean it") {
  CHECK(variables(R"(declare -x A="a \"b\" \$c \`d\` \\n")"
                  "\ndeclare -x OLDPWD\n") == R"(A<a "b" $c `d` \n>)");
  CHECK(variables(R"(export A='it'\''s')") == "A<it's>");
  CHECK(variables(R"(export A='it'"'"'s '"''" # dash)") == "A<it's ''>");
  CHECK(variables("set -a\nA=1\nexport A # again\nset +a") == "A<1>");
  CHECK(variables("set=1\ndeclare = 2\nexport = 3") == "declare<2>export<3>set<1>");
  CHECK(variables("export A=--b=1 --c=2\nexport D=e=1;f\nG=h=1 i=2;") == "A<--b=1 --c=2>D<e=1;f>G<h=1 i=2;>");
}

TEST_CASE("errors in env files give the line and none of its text") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"SECRET", "no '='"},
      {"export SECRET", "no '='"},
      {"set -a SECRET", "no '='"},
      {"export SECRET=1 SECRET=2", "a shell would read"},
      {"export SECRET=SECRET;", "a shell would read"},
      {"export SECRET=SECRET\\\nB=1", "a shell would read"},
      {"declare -x SECRET=$'SECRET\\n'", "a shell would read"},
      {"SECRET='SECRET''SECRET'", "text follows the quote"},
      {"SECRET: SECRET\nB=1", "no '='"},
      {"=SECRET", "not a variable's name"},
      {"1SECRET=SECRET", "not a variable's name"},
      {"SECRET/SECRET==", "not a variable's name"},
      {"set SECRET=SECRET", "not a variable's name"},
      {"SECRET='SECRET\nB=1", "not closed"},
      {"SECRET=\"SECRET\\", "not closed"},
      {"SECRET=\"SECRET\nB=\"SECRET\"", "text follows the quote that closes this value, on line 4"},
      {"SECRET=\u201cSECRET\u201d", "typographic quote"},
  };
  for (const auto& [line, part] : cases) {
    const std::string shown = variables("A='1\n2'\n" + line);
    check_error(shown, "error: FILE:3: ");
    check_error(shown, part);
    CHECK(shown.find("SECRET") == std::string::npos);
  }
}

}  // namespace dlrun
