#include "common/net/credentials.h"

#include <absl/strings/ascii.h>

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <format>
#include <memory>
#include <stdexcept>

#include "common/files.h"

namespace swarmflow {
namespace {

constexpr std::size_t kMaxPemBytes = 1 << 20;
constexpr std::size_t kMinTokenBytes = 16;
constexpr std::size_t kMaxTokenBytes = 1024;

std::string ReadSecret(const std::string& path) {
  if (path.empty()) return "";
  try {
    const std::string text = ReadFile(path, kMaxPemBytes);
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
  } catch (const std::exception& error) {
    throw std::invalid_argument(error.what());
  }
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> ParsePem(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*), void (*free)(T*)) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free_all);
  return {read(input.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr), free};
}

Owned<X509> ParseCertificate(const std::string& pem, const std::string& path) {
  Owned<X509> certificate = ParsePem(pem, PEM_read_bio_X509, X509_free);
  if (!certificate) throw std::invalid_argument(std::format("{} holds no certificate in PEM format", path));
  return certificate;
}

}  // namespace

Credentials Credentials::Read(const CredentialFiles& files) {
  if (files.cert.empty() != files.key.empty())
    throw std::invalid_argument("a certificate and its key go together; give both --tls-cert and --tls-key");
  const Credentials read{ReadSecret(files.ca), ReadSecret(files.cert), ReadSecret(files.key),
                         std::string(absl::StripAsciiWhitespace(ReadSecret(files.token)))};
  if (!files.token.empty()) CheckToken(read.token, "the token in " + files.token);
  if (!files.ca.empty()) ParseCertificate(read.ca, files.ca);
  if (files.cert.empty()) return read;

  const Owned<X509> certificate = ParseCertificate(read.cert, files.cert);
  const Owned<EVP_PKEY> key = ParsePem(read.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key)
    throw std::invalid_argument(
        std::format("{} holds no private key in PEM format without a password", files.key));
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    throw std::invalid_argument(
        std::format("{} is not the key of the certificate in {}", files.key, files.cert));
  return read;
}

void CheckToken(const std::string& token, const std::string& what) {
  const bool plain = std::ranges::all_of(token, [](char each) { return each > ' ' && each < 0x7f; });
  if (plain && token.size() >= kMinTokenBytes && token.size() <= kMaxTokenBytes) return;
  throw std::invalid_argument(
      std::format("{} must be {} to {} ASCII characters without spaces; `openssl rand -hex 32` makes one",
                  what, kMinTokenBytes, kMaxTokenBytes));
}

}  // namespace swarmflow
