#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "swarmflow/v1/stage.pb.h"

struct evp_md_ctx_st;

namespace swarmflow::training {

class Sha256 {
 public:
  Sha256();

  void Add(std::string_view bytes);
  // In hexadecimal. Nothing may be added afterwards.
  std::string Finish();

  static std::string Of(std::string_view bytes);

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Covers every byte of up to 256 MiB. Of more, it covers the size and 1,024 evenly spaced blocks of
// 64 KiB, so that joining a run never means reading a whole corpus.
v1::Fingerprint FingerprintOf(std::string_view bytes);

// Throws an InputError, naming the difference, unless the file is as the run first saw it.
void ExpectUnchanged(std::string_view what, const std::string& path, const v1::Fingerprint& then,
                     const v1::Fingerprint& now);

}  // namespace swarmflow::training
