// A codec that encrypts every payload with AES-256-GCM, so that the servers and the database hold none plain.
// Each payload names its key, so a new key can be put first while the old ones still read what they wrote.
//
//   SWARMFLOW_EXAMPLE_KEY=$(openssl rand -hex 32) swarmflow-example encryption
#include "worker_sdk/examples/encryption.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include <print>
#include <thread>

#include "swarmflow/worker.h"

namespace swarmflow::examples {
namespace {

using namespace std::chrono_literals;

constexpr int kKeyBytes = 32;
constexpr int kNonceBytes = 12;
constexpr int kTagBytes = 16;

unsigned char* BytesOf(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

// Encrypts or decrypts `text` in place, and makes or checks the tag.
void Crypt(bool encrypt, std::string key, std::string nonce, std::string& text, std::string& tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> owner(EVP_CIPHER_CTX_new(),
                                                                              EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* cipher = owner.get();
  int written = 0;
  const bool ok =
      EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), nullptr, BytesOf(key), BytesOf(nonce), encrypt ? 1 : 0) ==
          1 &&
      EVP_CipherUpdate(cipher, BytesOf(text), &written, BytesOf(text), static_cast<int>(text.size())) == 1 &&
      (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1) &&
      EVP_CipherFinal_ex(cipher, BytesOf(text) + written, &written) == 1 &&
      (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()) == 1);
  if (!ok)
    throw std::runtime_error(encrypt ? "OpenSSL has failed"
                                     : "the key is wrong, or the payload has been changed");
}

constexpr Activity<std::string(std::string)> kMask{"Mask"};
constexpr Workflow<std::string(std::string)> kPay{"Pay"};

Task<std::string> Pay(WorkflowContext& context, std::string card) {
  co_return "charged " + co_await context.Execute(kMask, card, {.start_to_close = 10s});
}

}  // namespace

AesCodec::AesCodec(const std::vector<std::pair<std::string, std::string>>& hex_keys)
    : newest_(hex_keys.at(0).first) {
  for (const auto& [name, hex] : hex_keys) {
    std::string& key = keys_[name] = std::string(kKeyBytes, '\0');
    std::size_t size = 0;
    if (OPENSSL_hexstr2buf_ex(BytesOf(key), key.size(), &size, hex.c_str(), '\0') != 1 || size != key.size())
      throw std::invalid_argument("a key must be 64 hexadecimal digits; `openssl rand -hex 32` makes one");
  }
}

void AesCodec::Encode(Payload& payload) const {
  std::string nonce(kNonceBytes, '\0');
  std::string tag(kTagBytes, '\0');
  if (RAND_bytes(BytesOf(nonce), kNonceBytes) != 1) throw std::runtime_error("OpenSSL has no random bytes");
  Crypt(/*encrypt=*/true, keys_.at(newest_), nonce, payload.data, tag);
  payload.data.insert(0, nonce + tag);
  payload.metadata["key"] = newest_;
}

void AesCodec::Decode(Payload& payload) const {
  const auto key = keys_.find(payload.metadata["key"]);
  if (key == keys_.end())
    throw std::runtime_error("this program lacks the key '" + payload.metadata["key"] + "'");
  if (payload.data.size() < kNonceBytes + kTagBytes)
    throw std::runtime_error("the payload has been cut short");
  const std::string nonce = payload.data.substr(0, kNonceBytes);
  std::string tag = payload.data.substr(kNonceBytes, kTagBytes);
  payload.data.erase(0, kNonceBytes + kTagBytes);
  Crypt(/*encrypt=*/false, key->second, nonce, payload.data, tag);
  payload.metadata.erase("key");
}

void PlayEncryption(const Client& plain, const Arguments& /*arguments*/) {
  const char* key = std::getenv("SWARMFLOW_EXAMPLE_KEY");
  if (key == nullptr)
    throw std::invalid_argument("set SWARMFLOW_EXAMPLE_KEY; `openssl rand -hex 32` makes a key");
  const Client client({.codec = std::make_shared<AesCodec>(AesCodec({{"first", key}}))});
  Worker worker(client, {.task_queue = "payments"});
  worker.Register(kPay, Pay);
  worker.Register(kMask, [](ActivityContext& /*context*/, const std::string& card) {
    return "****" + card.substr(card.size() - 4);
  });
  const std::jthread serving([&](const std::stop_token& stop) { worker.Run(stop); });

  std::println("with the key: {}", client.Await(client.Start(kPay, "4000123412349995",
                                                             {.id = "payment", .task_queue = "payments"})));
  std::println("without it: {} bytes of ciphertext", plain.Describe("payment").result.value().data.size());
}

}  // namespace swarmflow::examples
