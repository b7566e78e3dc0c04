#include "activities/data/data_program.h"

#include <absl/strings/str_split.h>
#include <sys/socket.h>
#include <unistd.h>
#include <cstring>

#include "activities/storage/errors.h"

namespace swarmflow::training {
namespace {

constexpr const char* kDataProgram = "swarmflow-data";

fs::path FindDataProgram() {
  std::vector<fs::path> places = {SiblingProgram(kDataProgram)};
  if (const char* path = std::getenv("PATH")) {
    for (const std::string_view folder : absl::StrSplit(path, ':', absl::SkipEmpty()))
      places.push_back(fs::path(folder) / kDataProgram);
  }
  const auto found =
      std::ranges::find_if(places, [](const fs::path& each) { return access(each.c_str(), X_OK) == 0; });
  if (found != places.end()) return *found;
  throw InputError(
      "this data, tokenizer or model needs {}, which is not on PATH; add the folder that swarmctl is in",
      kDataProgram);
}

}  // namespace

DataProgram::DataProgram(const Tokenizer* tokenizer) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) ThrowErrno("start", kDataProgram);
  socket_ = Descriptor(ends[0]);
  {
    const Descriptor theirs(ends[1]);
    child_.emplace(ProcessOptions{.command = {FindDataProgram()}, .prepare = [socket = theirs.Get()] {
                                    for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
                                      dup2(socket, stream);
                                  }});
  }
  if (tokenizer == nullptr) return;
  const fs::path folder = Scratch() / "tokenizer";
  tokenizer->Save(folder);
  Ask({{"do", "open"}, {"folder", folder}, {"name", tokenizer->Name()}, {"native", tokenizer->Native()}});
}

void DataProgram::ThrowEnded() {
  const int status = child_->Wait();
  if (status == 128 + SIGKILL || status == 128 + SIGTERM)
    throw std::system_error(std::make_error_code(std::errc::resource_unavailable_try_again),
                            std::format("{} was killed", kDataProgram));
  throw InputError(
      "{} has ended with status {}, and has logged why; its Python, which in the archive SWARMFLOW_PYTHON "
      "may name, needs `pip install 'transformers>=5.17,<6' jinja2 polars backports.zstd`",
      kDataProgram, status);
}

std::string DataProgram::Receive(std::size_t size) {
  constexpr std::size_t kPiece = 64 << 10;
  while (received_.size() - taken_ < size) {
    received_.erase(0, std::exchange(taken_, 0));
    const std::size_t before = received_.size();
    received_.resize(before + kPiece);
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_.Get(), received_.data() + before, kPiece, 0));
    if (count <= 0) ThrowEnded();
    received_.resize(before + count);
  }
  return received_.substr(std::exchange(taken_, taken_ + size), size);
}

nlohmann::json DataProgram::Ask(const nlohmann::json& request, const Listener& listener) {
  const std::string line = request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket_.Get(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) ThrowEnded();
    rest.remove_prefix(sent);
  }
  while (true) {
    std::uint32_t size = 0;
    const std::string head = Receive(1 + sizeof size);
    std::memcpy(&size, head.data() + 1, sizeof size);
    const std::string payload = Receive(size);
    const auto kind = static_cast<Kind>(head.front());
    if (kind == Kind::kResult) return nlohmann::json::parse(payload);
    if (kind == Kind::kRefusal) throw InputError("{}", payload);
    if (listener) listener(kind, payload);
  }
}

std::string DataProgram::Decode(std::span<const TokenId> ids, std::span<const TokenId> before) {
  return Ask({{"do", "decode"},
              {"ids", ids | std::ranges::to<std::vector>()},
              {"before", before | std::ranges::to<std::vector>()}});
}

}  // namespace swarmflow::training
