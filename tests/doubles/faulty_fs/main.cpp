// faulty_fs BACKING MOUNT_POINT CONTROL HOST shared|local
//
// Shows the folder BACKING at MOUNT_POINT, with the faults of faults.hpp and none of the kernel's caches. Mounted on
// several hosts, it is a shared file system whose locks hold across them or are local to each. Run it as root, inside a
// host of the test cluster: the mount ends with the host's namespaces, and this process's end frees every caller.

#include <dirent.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "faults.hpp"

namespace {

Faults& faults() { return *static_cast<Faults*>(fuse_get_context()->private_data); }

int descriptor(const fuse_file_info* file) { return static_cast<int>(file->fh); }

// Files are made and checked as the owner of the backing folder.
void* start(fuse_conn_info* /*connection*/, fuse_config* config) {
  config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
  config->direct_io = config->use_ino = 1;
  struct stat top {};
  if (stat(faults().real("/").c_str(), &top) != 0 || setegid(top.st_gid) != 0 || seteuid(top.st_uid) != 0) std::abort();
  return &faults();
}

int open_as(const char* operation, const char* path, mode_t mode, fuse_file_info* file) {
  const int opened = faults().attempt(operation, path, [&] {
    const bool changes = (file->flags & (O_WRONLY | O_RDWR | O_CREAT)) != 0;
    return open((changes ? faults().own(path) : faults().seen(path)).c_str(), file->flags, mode);
  });
  file->fh = opened;
  return opened < 0 ? opened : 0;
}

int list(const std::string& path, void* buffer, fuse_fill_dir_t fill) {
  std::set<std::string> names;
  const std::string copy = faults().old_copy();
  for (const std::string& place : {faults().real(path), copy.empty() ? "" : copy + path}) {
    DIR* folder = opendir(place.c_str());
    if (folder == nullptr) continue;
    while (const dirent* entry = readdir(folder)) names.insert(entry->d_name);
    closedir(folder);
  }
  for (const auto& name : names) {
    struct stat status {};
    const bool is_seen = lstat(faults().seen((path == "/" ? path : path + "/") + name).c_str(), &status) == 0;
    if (is_seen) fill(buffer, name.c_str(), &status, 0, {});
  }
  return 0;
}

void add_name_operations(fuse_operations& table) {
  table.getattr = [](const char* path, struct stat* status, fuse_file_info* file) {
    return faults().attempt("stat", path, [&] {
      return file != nullptr ? fstat(descriptor(file), status) : lstat(faults().seen(path).c_str(), status);
    });
  };
  table.access = [](const char* path, int mode) {
    return faults().attempt("access", path,
                            [&] { return faccessat(AT_FDCWD, faults().seen(path).c_str(), mode, AT_EACCESS); });
  };
  table.statfs = [](const char* path, struct statvfs* status) {
    return faults().attempt("statfs", path, [&] { return statvfs(faults().real("/").c_str(), status); });
  };
  table.chmod = [](const char* path, mode_t mode, fuse_file_info*) {
    return faults().attempt("chmod", path, [&] { return chmod(faults().own(path).c_str(), mode); });
  };
  table.unlink = [](const char* path) {
    return faults().attempt("unlink", path, [&] { return unlink(faults().own(path).c_str()); });
  };
  // NFS takes no flags either.
  table.rename = [](const char* from, const char* to, unsigned flags) {
    if (flags != 0) return -EINVAL;
    return faults().attempt("rename", to, [&] { return rename(faults().own(from).c_str(), faults().own(to).c_str()); });
  };
}

void add_folder_operations(fuse_operations& table) {
  table.mkdir = [](const char* path, mode_t mode) {
    return faults().attempt("mkdir", path, [&] { return mkdir(faults().own(path).c_str(), mode); });
  };
  table.rmdir = [](const char* path) {
    return faults().attempt("rmdir", path, [&] { return rmdir(faults().own(path).c_str()); });
  };
  table.opendir = [](const char* path, fuse_file_info*) {
    faults().note_opened_folder(path);
    return faults().attempt("opendir", path, [] { return 0; });
  };
  table.readdir = [](const char* path, void* buffer, fuse_fill_dir_t fill, off_t, fuse_file_info*, fuse_readdir_flags) {
    return faults().attempt("readdir", path, [&] { return path == nullptr ? 0 : list(path, buffer, fill); });
  };
  // The flushes are only logged, since no test cuts the power.
  table.fsyncdir = [](const char* path, int, fuse_file_info*) {
    return faults().attempt("fsyncdir", path, [] { return 0; });
  };
}

void add_file_operations(fuse_operations& table) {
  table.create = [](const char* path, mode_t mode, fuse_file_info* file) {
    return open_as("create", path, mode, file);
  };
  table.open = [](const char* path, fuse_file_info* file) { return open_as("open", path, 0, file); };
  table.read = [](const char* path, char* data, size_t size, off_t offset, fuse_file_info* file) {
    return faults().attempt("read", path, [&] { return pread(descriptor(file), data, size, offset); });
  };
  table.write = [](const char* path, const char* data, size_t size, off_t offset, fuse_file_info* file) {
    return faults().attempt("write", path, [&] { return pwrite(descriptor(file), data, size, offset); });
  };
  table.fsync = [](const char* path, int, fuse_file_info*) {
    return faults().attempt("fsync", path, [] { return 0; });
  };
  table.flock = [](const char* path, fuse_file_info* file, int kind) {
    return faults().attempt("flock", path, [&] { return flock(descriptor(file), kind); });
  };
  table.release = [](const char*, fuse_file_info* file) { return close(descriptor(file)); };
}

}  // namespace

int main(int count, char** words) {
  if (count != 6) {
    std::fputs("usage: faulty_fs BACKING MOUNT_POINT CONTROL HOST shared|local\n", stderr);
    return 2;
  }
  Faults state(words[1], words[3], words[4]);
  fuse_operations table{};
  table.init = start;
  add_name_operations(table);
  add_folder_operations(table);
  add_file_operations(table);
  if (std::string(words[5]) == "local") table.flock = nullptr;  // The kernel then keeps the locks of this mount.

  // Each stalled operation holds a thread, and libfuse 3.12 began to limit them to 10.
  std::string options = fuse_version() >= 312 ? "-oallow_other,max_threads=1000" : "-oallow_other";
  std::vector<char*> arguments = {words[0], words[2], options.data()};
  return fuse_main(static_cast<int>(arguments.size()), arguments.data(), &table, &state);
}
