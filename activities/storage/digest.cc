#include "activities/storage/digest.h"

#include <openssl/evp.h>

#include <array>

#include "activities/storage/errors.h"
#include "common/check.h"

namespace swarmflow::training {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  SWARMFLOW_CHECK(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::Add(std::string_view bytes) {
  SWARMFLOW_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::Finish() {
  std::array<unsigned char, 32> digest{};
  SWARMFLOW_CHECK(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  std::string text;
  for (const unsigned char byte : digest) text += std::format("{:02x}", byte);
  return text;
}

std::string Sha256::Of(std::string_view bytes) {
  Sha256 digest;
  digest.Add(bytes);
  return digest.Finish();
}

std::string Sha256::Of(Ranges& file) {
  Sha256 digest;
  ScanRange(file, 0, file.Size(), [&](std::string_view bytes) { digest.Add(bytes); });
  return digest.Finish();
}

namespace {

constexpr std::int64_t kWholeUpTo = 256 << 20;

std::string SampledDigest(Ranges& file) {
  constexpr std::int64_t kBlock = 64 << 10;
  constexpr std::int64_t kBlocks = 1024;
  Sha256 sampled;
  for (std::int64_t i = 0; i < kBlocks; ++i)
    sampled.Add(file.Scan((file.Size() - kBlock) * i / (kBlocks - 1), kBlock));
  return sampled.Finish();
}

// A process reads a large file once for each stamp, however many layers and placements ask.
std::string RememberedDigest(const fs::path& path, Ranges& file) {
  constexpr std::size_t kMaxRemembered = 1000;
  static std::mutex mutex;
  static std::map<std::pair<fs::path, std::string>, std::string> digests;
  std::unique_lock lock(mutex);
  if (const auto found = digests.find({path, file.Stamp()}); found != digests.end()) return found->second;
  lock.unlock();
  const std::string digest = Sha256::Of(file);
  lock.lock();
  if (digests.size() == kMaxRemembered) digests.clear();
  return digests[{path, file.Stamp()}] = digest;
}

}  // namespace

v1::Fingerprint FingerprintOf(const fs::path& path, Ranges& file) {
  const bool large = file.Size() > kWholeUpTo;
  v1::Fingerprint fingerprint;
  fingerprint.set_size(file.Size());
  fingerprint.set_digest(large ? SampledDigest(file) : Sha256::Of(file));
  if (large) fingerprint.set_sha256(RememberedDigest(path, file));
  if (large || IsObjectUrl(path)) fingerprint.set_stamp(file.Stamp());
  return fingerprint;
}

v1::Fingerprint DataFingerprintOf(const fs::path& path, Ranges& file) {
  if (!IsObjectUrl(path)) return FingerprintOf(path, file);
  v1::Fingerprint fingerprint;
  fingerprint.set_size(file.Size());
  fingerprint.set_digest(file.Stamp());
  return fingerprint;
}

nlohmann::ordered_json FingerprintToJson(const v1::Fingerprint& fingerprint) {
  nlohmann::ordered_json json{{"size", fingerprint.size()}, {"digest", fingerprint.digest()}};
  if (!fingerprint.sha256().empty()) json["sha256"] = fingerprint.sha256();
  return json;
}

v1::Fingerprint FingerprintFromJson(const nlohmann::json& json) {
  v1::Fingerprint fingerprint;
  fingerprint.set_size(json.at("size"));
  fingerprint.set_digest(json.at("digest").get<std::string>());
  fingerprint.set_sha256(json.value("sha256", ""));
  return fingerprint;
}

bool IsSame(const v1::Fingerprint& left, const v1::Fingerprint& right) {
  return left.size() == right.size() && left.digest() == right.digest() &&
         (left.sha256().empty() || right.sha256().empty() || left.sha256() == right.sha256());
}

void ExpectUnchanged(std::string_view what, const fs::path& path, const v1::Fingerprint& then, Ranges& file,
                     v1::Fingerprint (*fingerprint_of)(const fs::path&, Ranges&)) {
  std::string difference = std::format("it had {} bytes, and has {}", then.size(), file.Size());
  if (std::cmp_equal(then.size(), file.Size())) {
    if (!then.stamp().empty() && then.stamp() == file.Stamp()) return;
    const bool only_sampled = file.Size() > kWholeUpTo && then.sha256().empty() && !IsObjectUrl(path);
    if (only_sampled ? then.digest() == SampledDigest(file) : IsSame(then, fingerprint_of(path, file)))
      return;
    difference = "it has the same size, and other bytes";
  }
  throw InputError("{} {} has changed since the run began: {}; put the original back, or start a new run",
                   what, path.string(), difference);
}

}  // namespace swarmflow::training
