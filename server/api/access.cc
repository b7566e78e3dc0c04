#include "server/api/access.h"

#include <absl/strings/ascii.h>

#include <openssl/evp.h>

#include <regex>

#include "common/check.h"
#include "common/contracts/limits.h"
#include "common/json.h"
#include "common/net/credentials.h"
#include "common/text.h"

namespace swarmflow::server {
namespace {

constexpr std::array<std::string_view, 4> kRightNames = {"none", "read", "write", "admin"};

std::string Sha256Hex(std::string_view text) {
  std::array<unsigned char, 32> digest{};
  SWARMFLOW_CHECK(EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  std::string hex;
  for (const unsigned char byte : digest) hex += std::format("{:02x}", byte);
  return hex;
}

void Expect(bool condition, const std::string& complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

std::string DigestIn(const nlohmann::json& entry, const std::string& what) {
  const char* key = entry.contains("token") ? "token" : "sha256";
  Expect(entry.contains("token") != entry.contains("sha256") && entry[key].is_string(),
         what + R"( needs either "token" or "sha256", as a string)");
  const std::string text(absl::StripAsciiWhitespace(entry[key].get<std::string>()));
  if (entry.contains("token")) {
    CheckToken(text, what + "'s token");
    return Sha256Hex(text);
  }
  Expect(text.size() == 64 &&
             std::ranges::all_of(text, [](unsigned char each) { return std::isxdigit(each) != 0; }),
         what + "'s sha256 must be 64 hexadecimal digits, as `printf %s TOKEN | sha256sum` prints them");
  return absl::AsciiStrToLower(text);
}

Grant GrantIn(const nlohmann::json& entry, const std::string& what) {
  Expect(entry.is_object(), what + " must be an object");
  for (const auto& [key, value] : entry.items()) {
    Expect(key == "name" || key == "token" || key == "sha256" || key == "rights",
           what + R"( has a key other than "name", "token", "sha256" and "rights")");
  }
  Expect(entry.contains("name") && entry["name"].is_string(), what + R"( needs a "name", as a string)");
  Expect(entry.contains("rights") && entry["rights"].is_object(),
         what + R"( needs "rights", such as {"default": "write", "*": "read"})");
  Grant grant{entry["name"].get<std::string>()};
  for (const auto& [space, value] : entry["rights"].items()) {
    const auto found = std::ranges::find(
        kRightNames, value.is_string() ? absl::AsciiStrToLower(value.get<std::string>()) : "");
    Expect(found != kRightNames.end() && found != kRightNames.begin(),
           what + R"('s rights must each be "read", "write" or "admin")");
    grant.rights[space] = static_cast<Right>(found - kRightNames.begin());
  }
  return grant;
}

nlohmann::json ParseWithoutQuoting(const std::string& text) {
  try {
    return ReadTypedJson(text);
  } catch (const std::invalid_argument& error) {
    std::cmatch place;
    std::regex_search(error.what(), place, std::regex(R"(line \d+, column \d+)"));
    throw std::invalid_argument(place.empty() ? "it is not JSON, or gives a key twice"
                                              : "it is not JSON, at " + place.str());
  }
}

}  // namespace

Result<> Grant::Check(Right needed, std::string_view space) const {
  const auto has = [&](std::string_view where) {
    const auto found = rights.find(where);
    return found != rights.end() && found->second >= needed;
  };
  if (needed == Right::kNone || has(space) || has(kEverywhere)) return {};
  return Refuse(
      Code::kPermissionDenied,
      "token '{}' lacks the {} right in namespace '{}'; an operator grants it in the servers' --tokens file",
      name, kRightNames[std::to_underlying(needed)], Abbreviate(space, kMaxNameBytes));
}

Access::Access(const fs::path& tokens_file) : by_digest_(std::in_place) {
  const std::string text = ReadFile(tokens_file, kMiB);
  try {
    const nlohmann::json file = ParseWithoutQuoting(text);
    Expect(file.is_object() && file.size() == 1 && file.contains("tokens") && file["tokens"].is_array(),
           R"(it must be {"tokens": [{"name": ..., "token": ..., "rights": {...}}, ...]})");
    for (const nlohmann::json& entry : file["tokens"]) {
      const std::string what = std::format("entry {}", by_digest_->size() + 1);
      Grant grant = GrantIn(entry, what);
      Expect(by_digest_->emplace(DigestIn(entry, what), std::move(grant)).second,
             what + " repeats an earlier token");
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        std::format("{} is not a tokens file: {}", tokens_file.string(), error.what()));
  }
}

Result<const Grant*> Access::Identify(std::string_view header) const {
  if (!by_digest_) return &anyone_;
  constexpr std::string_view kScheme = "bearer ";
  if (absl::AsciiStrToLower(header.substr(0, kScheme.size())) != kScheme)
    return Refuse(Code::kUnauthenticated,
                  "this server needs a token; give one with --token-file or SWARMFLOW_TOKEN_FILE");
  // The lookup compares digests, so its timing reveals nothing about a token.
  const auto found = by_digest_->find(Sha256Hex(absl::StripAsciiWhitespace(header.substr(kScheme.size()))));
  if (found != by_digest_->end()) return &found->second;
  return Refuse(Code::kUnauthenticated, "this server does not know that token; ask its operator for another");
}

}  // namespace swarmflow::server
