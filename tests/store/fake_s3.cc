#include "tests/store/fake_s3.h"

namespace swarmflow::test {

FakeS3::FakeS3() {
  auto http = std::make_unique<httplib::Server>();
  // A pool that grows may leave one of a burst of connections queued until another's keep-alive ends.
  http->new_task_queue = [] { return new httplib::ThreadPool(200); };
  const auto answer = [this](const httplib::Request& request, httplib::Response& response) {
    Answer(request, response);
  };
  http->Get(".*", answer).Put(".*", answer).Post(".*", answer).Delete(".*", answer);
  listener_.emplace(std::move(http), address_, /*own_account_only=*/false, "the store", "a test");
}

void FakeS3::Behave(Behaviour behaviour) {
  const std::scoped_lock lock(mutex_);
  behaviour_ = std::move(behaviour);
}

std::size_t FakeS3::BytesServed(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return served_[key];
}

std::string FakeS3::List(const std::string& prefix) const {
  std::set<std::string> entries;
  for (const std::string& key : objects_ | std::views::keys) {
    const std::size_t slash = key.find('/', prefix.size());
    if (!key.starts_with(prefix)) continue;
    entries.insert(
        slash == std::string::npos
            ? std::format("<Contents><Key>{}</Key></Contents>", key)
            : std::format("<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>", key.substr(0, slash + 1)));
  }
  return std::ranges::fold_left(entries, std::string("<ListBucketResult>"), std::plus()) +
         "</ListBucketResult>";
}

void FakeS3::Answer(const httplib::Request& request, httplib::Response& response) {
  std::unique_lock lock(mutex_);
  const auto fail = [&](int status, const char* code, const char* message = "") {
    response.status = status;
    response.set_content(std::format("<Error><Code>{}</Code><Message>{}</Message></Error>", code, message),
                         "text/xml");
  };
  const bool by_host = request.get_header_value("Host").starts_with("runs.");
  // A proxy is sent the whole URL.
  const std::string key =
      request.path.substr(by_host ? 1 : std::min(request.path.find("/runs") + 6, request.path.size()));
  if (behaviour_.awaited_requests > 0 && (!request.ranges.empty() || request.has_param("partNumber"))) {
    --behaviour_.awaited_requests;
    arrived_.notify_all();
    if (!arrived_.wait_for(lock, std::chrono::seconds(8), [&] { return behaviour_.awaited_requests == 0; })) {
      fail(400, "TooFewAtOnce");
      return;
    }
  }

  if (behaviour_.refuses_path_style && !by_host) {
    fail(400, "PathStyleRequestNotAllowed");
  } else if (behaviour_.token_expired) {
    fail(400, "ExpiredToken", "The provided token has expired.");
  } else if (!request.get_header_value("Authorization").contains("Credential=" + behaviour_.access_key)) {
    fail(403, "AccessDenied");
  } else if (request.has_param("list-type")) {
    response.set_content(List(request.get_param_value("prefix")), "text/xml");
  } else if (request.has_param("uploads")) {
    response.set_content(
        "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>", "text/xml");
  } else if (request.has_param("partNumber")) {
    parts_[std::stoi(request.get_param_value("partNumber"))] = request.body;
  } else if (request.method == "POST") {
    objects_[key] =
        std::ranges::fold_left(std::exchange(parts_, {}) | std::views::values, std::string(), std::plus());
    response.set_content("<CompleteMultipartUploadResult/>", "text/xml");
  } else if (request.method == "PUT") {
    objects_[key] = request.body;
  } else if (!objects_.contains(key)) {
    // For a deletion too, as at Google Cloud Storage.
    fail(behaviour_.hides_missing_keys ? 403 : 404,
         behaviour_.hides_missing_keys ? "AccessDenied" : "NoSuchKey");
  } else if (request.method == "DELETE") {
    objects_.erase(key);
    response.status = 204;
  } else {
    const std::string& bytes = objects_.at(key);
    response.set_header("ETag", std::format("\"{}\"", std::hash<std::string>()(bytes.substr(0, 4096))));
    response.set_content_provider(
        bytes.size(), "application/octet-stream",
        [this, key](std::size_t start, std::size_t length, httplib::DataSink& sink) {
          const std::scoped_lock sending(mutex_);
          served_[key] += length;
          return sink.write(objects_.at(key).data() + start, length);
        });
  }
}

}  // namespace swarmflow::test
