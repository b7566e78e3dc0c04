#include "activities/storage/s3_store.h"

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/utils/threading/PooledThreadExecutor.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include <format>

#include "activities/storage/block_cache.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

namespace s3 = Aws::S3::Model;

// S3 takes 10,000 parts, so this allows a file of 156 GiB.
constexpr std::size_t kPartBytes = std::size_t{16} << 20;
constexpr std::size_t kFetchThreads = 8;

std::string Setting(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

std::string Endpoint() { return Setting({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); }

// The library's own chain goes on to the instance's metadata, which nobody has asked us to contact.
class LocalCredentials final : public Aws::Auth::AWSCredentialsProviderChain {
 public:
  LocalCredentials() {
    AddProvider(std::make_shared<Aws::Auth::EnvironmentAWSCredentialsProvider>());
    AddProvider(std::make_shared<Aws::Auth::ProfileConfigFileAWSCredentialsProvider>());
  }
};

Aws::S3::S3Client* NewClient() {
  static const Aws::SDKOptions options;
  Aws::InitAPI(options);
  const bool from_instance = Setting({"SWARMFLOW_S3_INSTANCE_CREDENTIALS"}) == "1";
  Aws::S3::S3ClientConfiguration config(
      Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = !from_instance});
  config.endpointOverride = Endpoint();
  config.useVirtualAddressing = config.endpointOverride.empty();
  config.caFile = Setting({"AWS_CA_BUNDLE"});
  config.connectTimeoutMs = 3000;
  config.requestTimeoutMs = 10'000;  // Of silence.
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(2, 100);
  // Many stores reject the newer checksums, and a manifest has SHA-256 digests anyway.
  config.checksumConfig.requestChecksumCalculation = Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.checksumConfig.responseChecksumValidation = Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  std::shared_ptr<Aws::Auth::AWSCredentialsProvider> credentials = std::make_shared<LocalCredentials>();
  if (from_instance) credentials = std::make_shared<Aws::Auth::DefaultAWSCredentialsProviderChain>();
  return new Aws::S3::S3Client(credentials, nullptr, config);
}

// Neither is ever destroyed, because a request may be under way when the process exits.
Aws::S3::S3Client& Client() {
  static Aws::S3::S3Client& client = *NewClient();
  return client;
}
Aws::Utils::Threading::Executor& Fetchers() {
  static auto& threads = *new Aws::Utils::Threading::PooledThreadExecutor(kFetchThreads);
  return threads;
}

struct Location {
  explicit Location(const fs::path& url) {
    const std::string rest = url.native().substr(std::string_view("s3://").size());
    bucket = rest.substr(0, rest.find('/'));
    key = rest.substr(std::min(bucket.size() + 1, rest.size()));
  }

  std::string bucket;
  std::string key;
};

template <class Request>
Request RequestFor(const fs::path& url) {
  const Location location(url);
  Client();  // A request needs the library to be set up.
  Request request;
  request.SetBucket(location.bucket);
  request.SetKey(location.key);
  return request;
}

[[noreturn]] void ThrowFailure(const Aws::S3::S3Error& error, std::string_view action, const fs::path& url) {
  const auto status = static_cast<int>(error.GetResponseCode());
  const auto [code, remedy] = [&] -> std::pair<int, std::string_view> {
    if (error.GetErrorType() == Aws::S3::S3Errors::NO_SUCH_BUCKET) return {ENXIO, "; create the bucket"};
    if (status == 404) return {ENOENT, ""};
    if (status == 412) return {ESTALE, "; it has changed since the run began, so put the original back"};
    if (status == 401 || status == 403)
      return {EACCES, "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"};
    if (error.ShouldRetry() || status < 300 || status >= 500) return {EAGAIN, ""};
    return {EINVAL, "; check AWS_ENDPOINT_URL and AWS_REGION"};
  }();
  const std::string answer =
      status < 300 ? error.GetMessage() : std::format("HTTP {} {}", status, error.GetExceptionName());
  throw std::system_error(
      code, std::generic_category(),
      std::format("cannot {} {} ({}: {}{})", action, url.string(), Endpoint().empty() ? "S3" : Endpoint(),
                  Abbreviate(Trim(answer), 200), remedy));
}

template <class Outcome>
auto ResultOf(Outcome outcome, std::string_view action, const fs::path& url) {
  if (!outcome.IsSuccess()) ThrowFailure(outcome.GetError(), action, url);
  return std::move(outcome.GetResultWithOwnership());
}

std::string Download(const s3::GetObjectRequest& request, const fs::path& url) {
  const s3::GetObjectResult result = ResultOf(Client().GetObject(request), "read", url);
  std::string bytes(result.GetContentLength(), '\0');
  if (!result.GetBody().read(bytes.data(), std::ssize(bytes))) {
    errno = EAGAIN;
    ThrowErrno("read all of", url);
  }
  return bytes;
}

class DownloadedBlob final : public Blob {
 public:
  explicit DownloadedBlob(const fs::path& url)
      : bytes_(Download(RequestFor<s3::GetObjectRequest>(url), url)) {}

  [[nodiscard]] std::string_view Bytes() const override { return bytes_; }

 private:
  std::string bytes_;
};

// Each request names the object's ETag, so a replaced object is refused and never read.
class ObjectRanges final : public Ranges {
 public:
  explicit ObjectRanges(fs::path url)
      : url_(std::move(url)),
        head_(ResultOf(Client().HeadObject(RequestFor<s3::HeadObjectRequest>(url_)), "read", url_)),
        cache_([this](std::int64_t offset) { return Fetch(offset, BlockCache::kBlock); }) {}

  [[nodiscard]] std::int64_t Size() const override { return head_.GetContentLength(); }
  [[nodiscard]] v1::Fingerprint Fingerprint() const override {
    v1::Fingerprint fingerprint;
    fingerprint.set_size(head_.GetContentLength());
    fingerprint.set_digest(Join(Split(head_.GetETag(), '"'), ""));
    return fingerprint;
  }
  [[nodiscard]] bool Touched() const override { return false; }

  std::string Read(std::span<const std::int64_t> starts, std::int64_t length) override {
    return cache_.Read(starts, length);
  }
  std::string Scan(std::int64_t start, std::int64_t length) override {
    return length == 0 ? "" : Fetch(start, length).get();
  }
  void Expect(std::span<const std::int64_t> starts, std::int64_t length) override {
    cache_.Expect(starts, length);
  }

 private:
  [[nodiscard]] std::shared_future<std::string> Fetch(std::int64_t offset, std::int64_t most) const {
    const std::int64_t length = std::min<std::int64_t>(most, head_.GetContentLength() - offset);
    auto request = RequestFor<s3::GetObjectRequest>(url_);
    request.SetRange(std::format("bytes={}-{}", offset, offset + length - 1));
    request.SetIfMatch(head_.GetETag());
    const auto task = std::make_shared<std::packaged_task<std::string()>>([request, url = url_, length] {
      std::string bytes = Download(request, url);
      errno = ERANGE;
      if (std::ssize(bytes) != length) ThrowErrno("read a range of", url);
      return bytes;
    });
    const std::shared_future<std::string> bytes = task->get_future();
    Fetchers().Submit([task] { (*task)(); });
    return bytes;
  }

  const fs::path url_;
  const s3::HeadObjectResult head_;
  BlockCache cache_;
};

class ObjectUpload final : public Upload {
 public:
  explicit ObjectUpload(fs::path url) : url_(std::move(url)) {}
  ~ObjectUpload() override {
    if (!id_.empty())
      Client().AbortMultipartUpload(RequestFor<s3::AbortMultipartUploadRequest>(url_).WithUploadId(id_));
  }

  void Append(std::string_view bytes) override {
    while (!bytes.empty()) {
      if (buffer_.size() == kPartBytes) SendPart();
      const std::string_view fitting = bytes.substr(0, kPartBytes - buffer_.size());
      buffer_ += fitting;
      bytes.remove_prefix(fitting.size());
    }
  }

  void Commit() override {
    if (id_.empty()) {
      ResultOf(Client().PutObject(WithBuffer<s3::PutObjectRequest>()), "write", url_);
      return;
    }
    SendPart();
    auto request = RequestFor<s3::CompleteMultipartUploadRequest>(url_);
    ResultOf(Client().CompleteMultipartUpload(request.WithUploadId(id_).WithMultipartUpload(parts_)), "write",
             url_);
    id_.clear();
  }

 private:
  template <class Request>
  Request WithBuffer() {
    auto request = RequestFor<Request>(url_);
    request.SetBody(std::make_shared<std::stringstream>(std::exchange(buffer_, {})));
    return request;
  }

  void SendPart() {
    if (id_.empty()) {
      const auto request = RequestFor<s3::CreateMultipartUploadRequest>(url_);
      id_ = ResultOf(Client().CreateMultipartUpload(request), "write", url_).GetUploadId();
    }
    const int number = static_cast<int>(parts_.GetParts().size()) + 1;
    auto request = WithBuffer<s3::UploadPartRequest>();
    const auto sent =
        ResultOf(Client().UploadPart(request.WithUploadId(id_).WithPartNumber(number)), "write", url_);
    parts_.AddParts(s3::CompletedPart().WithPartNumber(number).WithETag(sent.GetETag()));
  }

  const fs::path url_;
  std::string buffer_;
  std::string id_;  // Of an unfinished upload in parts.
  s3::CompletedMultipartUpload parts_;
};

class ObjectStore final : public Store {
 public:
  std::optional<std::uint64_t> SizeOf(const fs::path& file) override {
    const auto outcome = Client().HeadObject(RequestFor<s3::HeadObjectRequest>(file));
    if (!outcome.IsSuccess() &&
        outcome.GetError().GetResponseCode() == Aws::Http::HttpResponseCode::NOT_FOUND)
      return std::nullopt;
    return ResultOf(outcome, "read", file).GetContentLength();
  }

  std::unique_ptr<Blob> Open(const fs::path& file) override { return std::make_unique<DownloadedBlob>(file); }
  std::unique_ptr<Ranges> OpenRanges(const fs::path& file) override {
    return std::make_unique<ObjectRanges>(file);
  }
  std::unique_ptr<Upload> Create(const fs::path& file) override {
    return std::make_unique<ObjectUpload>(file);
  }

  std::vector<std::string> List(const fs::path& folder) override {
    const Location location(folder / "");
    Aws::S3::S3Client& client = Client();
    s3::ListObjectsV2Request request;
    request.WithBucket(location.bucket).WithPrefix(location.key).WithDelimiter("/");
    std::vector<std::string> names;
    const auto add = [&](const std::string& key) {
      const std::string rest = key.substr(location.key.size());
      if (const std::string name = rest.substr(0, rest.find('/')); !name.empty()) names.push_back(name);
    };
    while (true) {
      const auto page = ResultOf(client.ListObjectsV2(request), "list", folder);
      for (const s3::Object& object : page.GetContents()) add(object.GetKey());
      for (const s3::CommonPrefix& prefix : page.GetCommonPrefixes()) add(prefix.GetPrefix());
      if (!page.GetIsTruncated()) return names;
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
  }

  void Delete(const fs::path& path) override {
    for (const std::string& name : List(path)) Delete(path / name);
    ResultOf(Client().DeleteObject(RequestFor<s3::DeleteObjectRequest>(path)), "delete", path);
  }
};

}  // namespace

Store& S3Store() {
  static ObjectStore store;
  return store;
}

}  // namespace swarmflow::training
