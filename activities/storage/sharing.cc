#include "activities/storage/sharing.h"

#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "activities/storage/store.h"

namespace swarmflow::training {

void ShareLikeSources(const fs::path& copy, const std::vector<fs::path>& sources) {
  if (IsObjectUrl(copy)) return;
  std::set<fs::path> seen;
  std::set<gid_t> groups;  // The groups that an account must be in to read the sources.
  for (const fs::path& source : sources | std::views::filter(std::not_fn(IsObjectUrl))) {
    // The file must be readable, and each folder above it searchable.
    mode_t right = S_IROTH;
    for (fs::path path = fs::canonical(source); seen.insert(path).second; path = path.parent_path()) {
      struct stat status{};
      if (stat(path.c_str(), &status) != 0 || (status.st_mode & (right << 3)) == 0) return;
      if ((status.st_mode & right) == 0) groups.insert(status.st_gid);
      right = S_IXOTH;
    }
  }
  if (groups.size() > 1 || (!groups.empty() && chown(copy.c_str(), -1, *groups.begin()) != 0)) return;
  const fs::perms readers =
      fs::perms::group_read | (groups.empty() ? fs::perms::others_read : fs::perms::none);
  std::error_code unsupported;
  fs::permissions(copy, readers & fs::status(copy.parent_path()).permissions(), fs::perm_options::add,
                  unsupported);
}

}  // namespace swarmflow::training
