#pragma once

#include "worker_sdk/examples/examples.h"

namespace swarmflow::examples {

class AesCodec final : public PayloadCodec {
 public:
  // Takes pairs of a name and 64 hexadecimal digits. The first key encrypts, and all decrypt.
  explicit AesCodec(const std::vector<std::pair<std::string, std::string>>& hex_keys);

  [[nodiscard]] std::string Name() const override { return "aes-256-gcm"; }
  void Encode(Payload& payload) const override;
  void Decode(Payload& payload) const override;

 private:
  std::string newest_;
  std::map<std::string, std::string> keys_;
};

}  // namespace swarmflow::examples
