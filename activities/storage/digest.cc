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

v1::Fingerprint FingerprintOf(std::string_view bytes) {
  constexpr std::size_t kWholeUpTo = std::size_t{256} << 20;
  constexpr std::size_t kBlock = std::size_t{64} << 10;
  constexpr std::size_t kBlocks = 1024;
  Sha256 digest;
  if (bytes.size() <= kWholeUpTo) {
    digest.Add(bytes);
  } else {
    for (std::size_t i = 0; i < kBlocks; ++i)
      digest.Add(bytes.substr((bytes.size() - kBlock) * i / (kBlocks - 1), kBlock));
  }
  v1::Fingerprint fingerprint;
  fingerprint.set_size(bytes.size());
  fingerprint.set_digest(digest.Finish());
  return fingerprint;
}

void ExpectUnchanged(std::string_view what, const std::string& path, const v1::Fingerprint& then,
                     const v1::Fingerprint& now) {
  if (then.size() == now.size() && then.digest() == now.digest()) return;
  throw InputError(
      "{} {} has changed since the run began: it had {} bytes with digest {:.12}, and has {} with digest "
      "{:.12}; "
      "put the original back, or start a new run",
      what, path, then.size(), then.digest(), now.size(), now.digest());
}

}  // namespace swarmflow::training
