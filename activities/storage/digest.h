#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "activities/storage/store.h"
#include "swarmflow/v1/stage.pb.h"

struct evp_md_ctx_st;

namespace swarmflow::training {

class Sha256 {
 public:
  Sha256();

  void Add(std::string_view bytes);
  // Returns the digest in hexadecimal. Nothing may be added afterwards.
  std::string Finish();

  static std::string Of(std::string_view bytes);
  static std::string Of(Ranges& file);

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Fingerprints a file's content. Above 256 MiB, the fingerprint's `digest` covers only 1,024 evenly spaced
// blocks of 64 KiB, and its `sha256` covers every byte.
v1::Fingerprint FingerprintOf(const fs::path& path, Ranges& file);
// Like FingerprintOf, but identifies data in an object store by its ETag, to avoid downloading it all.
v1::Fingerprint DataFingerprintOf(const fs::path& path, Ranges& file);

// Convert a fingerprint to and from its form in run.json and manifest.json.
nlohmann::ordered_json FingerprintToJson(const v1::Fingerprint& fingerprint);
v1::Fingerprint FingerprintFromJson(const nlohmann::json& json);

// Whether two fingerprints describe the same bytes, as far as their fields can show.
bool IsSame(const v1::Fingerprint& left, const v1::Fingerprint& right);

// Throws an InputError, naming the difference, unless the file is as the run first saw it. A large file or an
// object is read only if its stamp has changed.
void ExpectUnchanged(std::string_view what, const fs::path& path, const v1::Fingerprint& then, Ranges& file,
                     v1::Fingerprint (*fingerprint_of)(const fs::path&, Ranges&));

}  // namespace swarmflow::training
