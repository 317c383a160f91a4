// Saves, rotates and reads back through the C++ library, and prints what it finds.
#include <filesystem>
#include <fstream>
#include <iostream>

int main() {
  namespace fs = std::filesystem;
  fs::create_directories("out/deep/er");
  std::ofstream("out/deep/er/new.tmp") << "mine";
  fs::rename("out/deep/er/new.tmp", "out/deep/er/new");
  fs::copy_file("out/deep/er/new", "out/kept", fs::copy_options::overwrite_existing);
  std::cout << std::ifstream(fs::canonical("out/kept")).rdbuf() << '\n';
  for (const auto& entry : fs::recursive_directory_iterator("out")) std::cout << entry.path().string() << '\n';
  fs::remove_all("out/deep");
  return fs::exists("out/deep") ? 1 : 0;
}
