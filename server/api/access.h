#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/files.h"
#include "common/result.h"

namespace swarmflow::server {

// Each includes those before it.
enum class Right : std::uint8_t { kNone, kRead, kWrite, kAdmin };

// Stands for every namespace, and for the cluster as a whole.
inline constexpr std::string_view kEverywhere = "*";

struct Grant {
  std::string name;
  std::map<std::string, Right, std::less<>> rights;  // By namespace.

  // kPermissionDenied unless it has the right there.
  [[nodiscard]] Result<> Check(Right needed, std::string_view space) const;
};

// Who may do what. It keeps only the tokens' digests. Safe on any thread.
class Access {
 public:
  // Lets anyone do anything.
  Access() = default;
  // Throws std::invalid_argument, saying what is wrong with the file without quoting a token.
  explicit Access(const fs::path& tokens_file);

  // For the value of an `authorization` header, or nothing. Gives kUnauthenticated, or what lives as long as
  // this.
  [[nodiscard]] Result<const Grant*> Identify(std::string_view header) const;

 private:
  std::optional<std::map<std::string, Grant>> by_digest_;
  Grant anyone_{"anyone", {{std::string(kEverywhere), Right::kAdmin}}};
};

}  // namespace swarmflow::server
