#include "server/postgres/unprivileged.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace swarmflow::server {
namespace {

struct User {
  uid_t uid;
  gid_t gid;
};

User Nobody() {
  const passwd* entry = getpwnam("nobody");
  if (entry == nullptr)
    throw std::runtime_error(
        "PostgreSQL cannot run as root, and there is no user 'nobody'; run as an ordinary user");
  return {entry->pw_uid, entry->pw_gid};
}

// Leaves the process with this capability alone, in a way that outlasts exec.
bool KeepOnly(int capability) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  const std::uint32_t bit = 1U << capability;
  std::array<__user_cap_data_struct, 2> sets{{{.effective = bit, .permitted = bit, .inheritable = bit}, {}}};
  return syscall(SYS_capset, &header, sets.data()) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) == 0;
}

}  // namespace

void HandToDatabaseUser(const fs::path& folder) {
  if (geteuid() != 0) return;
  const User user = Nobody();
  struct stat status{};
  if (stat(folder.c_str(), &status) == 0 && status.st_uid == user.uid) return;
  const auto hand_over = [&](const fs::path& path) {
    if (lchown(path.c_str(), user.uid, user.gid) != 0) ThrowErrno("change the owner of", path);
  };
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) hand_over(entry.path());
  hand_over(folder);
}

std::function<void()> BecomeDatabaseUser() {
  if (geteuid() != 0) return nullptr;
  return [user = Nobody()] {
    // This keeps capabilities across setuid, and makes access(), which PostgreSQL uses, honour them.
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP);
    setgroups(0, nullptr);
    if (setgid(user.gid) != 0 || setuid(user.uid) != 0) _exit(126);
    // Docker's default capabilities lack the narrower CAP_DAC_READ_SEARCH.
    if (!KeepOnly(CAP_DAC_READ_SEARCH)) KeepOnly(CAP_DAC_OVERRIDE);
  };
}

}  // namespace swarmflow::server
