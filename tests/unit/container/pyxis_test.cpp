// What srun is asked for. The expected spellings are those of Pyxis 0.24 and Enroot.

#include "container/pyxis.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include "base/format.hpp"
#include "scratch.hpp"

namespace dlrun {
namespace {

using Words = std::vector<std::string>;

std::string image_option(const std::string& image) {
  return pyxis_options({.image = image}, {{"HOME", "/home/me"}}, {})->at(0);
}

}  // namespace

TEST_CASE("an image gets the name that Enroot knows it by") {
  CHECK(image_option("docker://nvcr.io/nvidia/pytorch:25.01") == "--container-image=nvcr.io#nvidia/pytorch:25.01");
  CHECK(image_option("docker://localhost:5000/mine") == "--container-image=localhost:5000#mine");
  CHECK(image_option("docker://nvcr.io#nvidia/pytorch") == "--container-image=nvcr.io#nvidia/pytorch");
  CHECK(image_option("docker://pytorch/pytorch:2.5") == "--container-image=pytorch/pytorch:2.5");
  CHECK(image_option("dockerd://mine:latest") == "--container-image=dockerd://mine:latest");
  CHECK(image_option("~/a.b/image.sqsh") == "--container-image=/home/me/a.b/image.sqsh");
}

TEST_CASE("what Enroot cannot read is left to Apptainer") {
  const Scratch scratch;
  for (const std::string& image : {std::string("/images/a.sif"), std::string("oras://host/a"), scratch.path()})
    CHECK(is_apptainers_image(image));
  for (const char* image : {"/images/a.sqsh", "docker://ubuntu"}) CHECK_FALSE(is_apptainers_image(image));
}

TEST_CASE("Pyxis mounts each folder once, outer ones first, and none over the image's programs") {
  const Scratch scratch;
  const std::string& top = scratch.path();
  scratch.write("work/train.py", "");
  scratch.write("data/text", "");
  scratch.write("shared/text", "");
  REQUIRE(symlink("../shared", (top + "/work/shared").c_str()) == 0);
  REQUIRE(symlink("/usr/bin/env", (top + "/work/env").c_str()) == 0);
  const ContainerPlan plan{.mounts = {{top + "/data", top + "/work/data", true}},
                           .directory = top + "/work",
                           .output_folders = {top + "/work/run", top + "/logs"}};
  CHECK(*pyxis_options(plan, {{"HF_HOME", top + "/absent"}}, {"HF_HOME"}) ==
        Words{format("--container-mounts={0}/logs:{0}/logs,{0}/shared:{0}/shared,{0}/work:{0}/work,"
                     "{0}/data:{0}/work/data:ro",
                     top)});
  CHECK(check_directory(top + "/work/run", W_OK) == 0);
}

TEST_CASE("a path that Pyxis would split or run is refused") {
  const Scratch scratch;
  for (const char* name : {"a,b", "a:b", "$(a)", "`a`", "a\"b"}) {
    const std::string file = scratch.write(name, "");
    const auto options = pyxis_options({.mounts = {{file, "/data"}}}, {}, {});
    REQUIRE_FALSE(options);
    CHECK(options.error().message.starts_with("Pyxis cannot mount"));
  }
}

}  // namespace dlrun
