#include "activities/storage/s3_store.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <aws/core/Aws.h>
#include <aws/core/auth/AWSCredentialsProviderChain.h>
#include <aws/core/auth/SSOCredentialsProvider.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/utils/threading/PooledThreadExecutor.h>
#include <aws/identity-management/auth/STSProfileCredentialsProvider.h>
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

#include <aws/sts/STSClient.h>

#include <format>

#include "activities/storage/block_cache.h"
#include "activities/storage/overlap.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

namespace s3 = Aws::S3::Model;

// S3 takes 10,000 parts, so this allows a file of 156 GiB.
constexpr std::size_t kPartBytes = std::size_t{16} << 20;
// A request mostly waits. At 30 ms a request, this many threads fetch 2,000 samples a second.
constexpr std::size_t kFetchThreads = 64;
constexpr std::size_t kPartsInFlight = 4;

std::string Setting(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

std::string Endpoint() { return Setting({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); }

bool AsksInstance() { return Setting({"SWARMFLOW_S3_INSTANCE_CREDENTIALS"}) == "1"; }

// The library's own default lies where it was built, which a copied program does not have.
std::string CertificateAuthorities() {
  std::string chosen = Setting({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
  for (const char* system :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (chosen.empty() && fs::exists(system)) chosen = system;
  }
  return chosen;
}

template <class Configuration>
Configuration NetworkSettings() {
  Configuration config(Aws::Client::ClientConfigurationInitValues{.shouldDisableIMDS = !AsksInstance()});
  config.caFile = CertificateAuthorities();
  config.allowSystemProxy = true;
  config.connectTimeoutMs = 3000;
  config.requestTimeoutMs = 10'000;  // Limits silence, and not the whole request.
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(2, 100);
  return config;
}

// Provides every kind of credentials that the environment and a profile can name. The AWS SDK's
// default chain goes on to the instance's metadata, which we contact only when asked to, and does not
// assume a profile's role.
class ConfiguredCredentials final : public Aws::Auth::AWSCredentialsProviderChain {
 public:
  ConfiguredCredentials() {
    using namespace Aws::Auth;
    const Aws::String name = GetConfigProfileName();
    const Aws::Config::Profile profile = Aws::Config::GetCachedConfigProfile(name);
    const auto network = std::make_shared<Aws::STS::STSClientConfiguration>(
        NetworkSettings<Aws::STS::STSClientConfiguration>());
    AddProvider(std::make_shared<EnvironmentAWSCredentialsProvider>());
    if (!profile.GetRoleArn().empty() && !profile.GetSourceProfile().empty()) {
      // The provider does not own the client that it is given.
      const auto make_client =
          [network, client = std::shared_ptr<Aws::STS::STSClient>()](const AWSCredentials& source) mutable {
            return (client = std::make_shared<Aws::STS::STSClient>(source, nullptr, *network)).get();
          };
      AddProvider(std::make_shared<STSProfileCredentialsProvider>(name, std::chrono::hours(1), make_client));
    }
    AddProvider(std::make_shared<ProfileConfigFileAWSCredentialsProvider>());
    if (!profile.GetCredentialProcess().empty())
      AddProvider(std::make_shared<ProcessCredentialsProvider>(name));
    if (profile.IsSsoSessionSet() || !profile.GetSsoStartUrl().empty())
      AddProvider(std::make_shared<SSOCredentialsProvider>(name, network));
    if (AsksInstance()) AddProvider(std::make_shared<DefaultAWSCredentialsProviderChain>());
  }
};

Aws::S3::S3Client* NewClient(bool bucket_in_host) {
  static const auto& credentials = *[] {
    static const Aws::SDKOptions options;
    Aws::InitAPI(options);
    return new std::shared_ptr<Aws::Auth::AWSCredentialsProvider>(std::make_shared<ConfiguredCredentials>());
  }();
  auto config = NetworkSettings<Aws::S3::S3ClientConfiguration>();
  config.endpointOverride = Endpoint();
  config.useVirtualAddressing = bucket_in_host;
  config.maxConnections = 2 * kFetchThreads;
  // Many stores reject the newer checksums, and a manifest has SHA-256 digests anyway.
  config.checksumConfig.requestChecksumCalculation = Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.checksumConfig.responseChecksumValidation = Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  return new Aws::S3::S3Client(credentials, nullptr, config);
}

// Most stores other than Amazon's want the bucket in the path. A store that does not refuses the first
// request, which sets this flag.
std::atomic<bool> path_style_refused = false;

// The clients are never destroyed, because a request may be under way when the process exits.
Aws::S3::S3Client& SharedClient() {
  if (Endpoint().empty() || path_style_refused) {
    static Aws::S3::S3Client& by_host = *NewClient(/*bucket_in_host=*/true);
    return by_host;
  }
  static Aws::S3::S3Client& by_path = *NewClient(/*bucket_in_host=*/false);
  return by_path;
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
  SharedClient();  // A request needs the library to be set up.
  Request request;
  request.SetBucket(location.bucket);
  request.SetKey(location.key);
  return request;
}

// Sends a request. A response to HEAD has no body to explain a refusal, so a refused HEAD is repeated
// as a GET.
template <class Outcome, class Request>
Outcome Send(Outcome (Aws::S3::S3Client::*call)(const Request&) const, const Request& request) {
  Aws::S3::S3Client& client = SharedClient();
  Outcome outcome = (client.*call)(request);
  if (outcome.IsSuccess()) return outcome;
  if constexpr (std::is_same_v<Request, s3::HeadObjectRequest>) {
    const auto status = outcome.GetError().GetResponseCode();
    if (status == Aws::Http::HttpResponseCode::BAD_REQUEST ||
        status == Aws::Http::HttpResponseCode::FORBIDDEN) {
      const auto told = client.GetObject(s3::GetObjectRequest()
                                             .WithBucket(request.GetBucket())
                                             .WithKey(request.GetKey())
                                             .WithRange("bytes=0-0"));
      if (!told.IsSuccess()) outcome = told.GetError();
    }
  }
  if (outcome.GetError().GetExceptionName() == "PathStyleRequestNotAllowed") path_style_refused = true;
  return &SharedClient() == &client ? std::move(outcome) : (SharedClient().*call)(request);
}

[[noreturn]] void ThrowFailure(const Aws::S3::S3Error& error, std::string_view action, const fs::path& url) {
  const auto status = static_cast<int>(error.GetResponseCode());
  const auto [code, remedy] = [&] -> std::pair<int, std::string_view> {
    if (error.GetErrorType() == Aws::S3::S3Errors::NO_SUCH_BUCKET) return {ENXIO, "; create the bucket"};
    if (status == 404) return {ENOENT, ""};
    if (status == 412) return {ESTALE, "; it has changed since the run began, so put the original back"};
    if (error.GetExceptionName().contains("Token")) return {EACCES, "; renew the credentials"};
    if (status == 401 || status == 403)
      return {EACCES,
              "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile, and their rights"};
    if (error.ShouldRetry() || status < 300 || status >= 500) return {EAGAIN, ""};
    return {EINVAL, "; check AWS_ENDPOINT_URL and AWS_REGION"};
  }();
  const std::string answer =
      status < 300 ? error.GetMessage()
                   : std::format("HTTP {} {}: {}", status, error.GetExceptionName(), error.GetMessage());
  throw std::system_error(
      code, std::generic_category(),
      std::format("cannot {} {} ({}: {}{})", action, url.string(), Endpoint().empty() ? "S3" : Endpoint(),
                  Abbreviate(absl::StripAsciiWhitespace(answer), 200), remedy));
}

template <class Outcome>
auto ResultOf(Outcome outcome, std::string_view action, const fs::path& url) {
  if (!outcome.IsSuccess()) ThrowFailure(outcome.GetError(), action, url);
  return std::move(outcome.GetResultWithOwnership());
}

std::string Download(const s3::GetObjectRequest& request, const fs::path& url) {
  const s3::GetObjectResult result = ResultOf(Send(&Aws::S3::S3Client::GetObject, request), "read", url);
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
        head_(ResultOf(Send(&Aws::S3::S3Client::HeadObject, RequestFor<s3::HeadObjectRequest>(url_)), "read",
                       url_)),
        cache_([this](std::int64_t offset) { return Fetch(offset, BlockCache::kBlock); }) {}

  [[nodiscard]] std::int64_t Size() const override { return head_.GetContentLength(); }
  [[nodiscard]] std::string Stamp() const override {
    return absl::StrReplaceAll(head_.GetETag(), {{"\"", ""}});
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
    sending_.clear();
    if (!id_.empty())
      SharedClient().AbortMultipartUpload(
          RequestFor<s3::AbortMultipartUploadRequest>(url_).WithUploadId(id_));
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
      ResultOf(Send(&Aws::S3::S3Client::PutObject, WithBuffer<s3::PutObjectRequest>()), "write", url_);
      return;
    }
    SendPart();
    while (!sending_.empty()) AwaitPart();
    auto request = RequestFor<s3::CompleteMultipartUploadRequest>(url_);
    ResultOf(Send(&Aws::S3::S3Client::CompleteMultipartUpload,
                  request.WithUploadId(id_).WithMultipartUpload(parts_)),
             "write", url_);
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
      id_ = ResultOf(Send(&Aws::S3::S3Client::CreateMultipartUpload, request), "write", url_).GetUploadId();
    }
    if (sending_.size() == kPartsInFlight) AwaitPart();
    const int number = static_cast<int>(parts_.GetParts().size() + sending_.size()) + 1;
    auto request = WithBuffer<s3::UploadPartRequest>();
    request.WithUploadId(id_).WithPartNumber(number);
    sending_.push_back(std::async(std::launch::async, [request = std::move(request), url = url_] {
      const auto sent = ResultOf(Send(&Aws::S3::S3Client::UploadPart, request), "write", url);
      return s3::CompletedPart().WithPartNumber(request.GetPartNumber()).WithETag(sent.GetETag());
    }));
  }

  void AwaitPart() {
    std::future<s3::CompletedPart> oldest = std::move(sending_.front());
    sending_.pop_front();
    parts_.AddParts(oldest.get());
  }

  const fs::path url_;
  std::string buffer_;
  std::string id_;  // The id of an unfinished multipart upload.
  s3::CompletedMultipartUpload parts_;
  std::deque<std::future<s3::CompletedPart>> sending_;
};

struct Children {
  std::vector<std::string> files;
  std::vector<std::string> folders;
};

Children ChildrenOf(const fs::path& folder) {
  const Location location(folder / "");
  SharedClient();  // A request needs the library to be set up.
  s3::ListObjectsV2Request request;
  request.WithBucket(location.bucket).WithPrefix(location.key).WithDelimiter("/");
  const auto add = [&](const std::string& key, std::vector<std::string>& names) {
    const std::string rest = key.substr(location.key.size());
    if (const std::string name = rest.substr(0, rest.find('/')); !name.empty()) names.push_back(name);
  };
  for (Children children;;) {
    const auto page = ResultOf(Send(&Aws::S3::S3Client::ListObjectsV2, request), "list", folder);
    for (const s3::Object& object : page.GetContents()) add(object.GetKey(), children.files);
    for (const s3::CommonPrefix& prefix : page.GetCommonPrefixes()) add(prefix.GetPrefix(), children.folders);
    if (!page.GetIsTruncated()) return children;
    request.SetContinuationToken(page.GetNextContinuationToken());
  }
}

// A folder has no key of its own, and some stores refuse to delete what is not there.
void DeleteObject(const fs::path& url) {
  const auto outcome = Send(&Aws::S3::S3Client::DeleteObject, RequestFor<s3::DeleteObjectRequest>(url));
  if (!outcome.IsSuccess() && outcome.GetError().GetResponseCode() != Aws::Http::HttpResponseCode::NOT_FOUND)
    ThrowFailure(outcome.GetError(), "delete", url);
}

class ObjectStore final : public Store {
 public:
  std::optional<std::uint64_t> SizeOf(const fs::path& file) override {
    const auto outcome = Send(&Aws::S3::S3Client::HeadObject, RequestFor<s3::HeadObjectRequest>(file));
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

  bool WriteNew(const fs::path& file, std::string_view bytes) override {
    if (SizeOf(file)) return false;
    auto request = RequestFor<s3::PutObjectRequest>(file);
    request.SetBody(std::make_shared<std::stringstream>(std::string(bytes)));
    const auto outcome = Send(&Aws::S3::S3Client::PutObject, request.WithIfNoneMatch("*"));
    const int status = outcome.IsSuccess() ? 200 : static_cast<int>(outcome.GetError().GetResponseCode());
    if (status == 409 || status == 412) return false;
    if (status == 501) {  // The store has no conditional writes.
      WriteStored(file, bytes);
    } else {
      ResultOf(outcome, "write", file);
    }
    return true;
  }

  std::vector<std::string> List(const fs::path& folder) override {
    Children children = ChildrenOf(folder);
    children.files.append_range(children.folders);
    return std::move(children.files);
  }

  void Delete(const fs::path& path) override {
    const Children children = ChildrenOf(path);
    for (const std::string& name : children.folders) Delete(path / name);
    Overlap(children.files, kSmallRequestsAtOnce,
            [&](const std::string& name) { DeleteObject(path / name); });
    DeleteObject(path);
  }
};

}  // namespace

Store& S3Store() {
  static ObjectStore store;
  return store;
}

}  // namespace swarmflow::training
