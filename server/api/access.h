#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/files.h"
#include "common/result.h"

namespace swarmflow::server {

// Each right includes the rights before it.
enum class Right : std::uint8_t { kNone, kRead, kWrite, kAdmin };

// Stands for every namespace, and for the cluster as a whole.
inline constexpr std::string_view kEverywhere = "*";

struct Grant {
  std::string name;
  std::map<std::string, Right, std::less<>> rights;  // By namespace.

  // Returns kPermissionDenied unless this grant has the `needed` right in that namespace.
  [[nodiscard]] Result<> Check(Right needed, std::string_view space) const;
};

// Who may do what. It keeps only the tokens' digests. Safe on any thread.
class Access {
 public:
  // Lets anyone do anything.
  Access() = default;
  // Throws std::invalid_argument, saying what is wrong with the file without quoting a token.
  explicit Access(const fs::path& tokens_file);

  // Looks up the grant for an `authorization` header's value, which is empty if there was no header. Returns
  // kUnauthenticated, or a grant that lives as long as this object.
  [[nodiscard]] Result<const Grant*> Identify(std::string_view header) const;
  [[nodiscard]] bool NeedsTokens() const { return by_digest_.has_value(); }

 private:
  std::optional<std::map<std::string, Grant>> by_digest_;
  Grant anyone_{"anyone", {{std::string(kEverywhere), Right::kAdmin}}};
};

}  // namespace swarmflow::server
