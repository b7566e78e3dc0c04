#include "activities/backends/child/backend_process.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <cstring>
#include <iostream>

#include "common/text.h"

namespace swarmflow::training {
namespace {

// A channel's file is emptied after a call that has left more than this in it.
constexpr std::uint64_t kMaxIdleBytes = std::uint64_t{32} << 20;

std::int64_t& CallLimitSeconds() {
  thread_local std::int64_t seconds = INT64_MAX;
  return seconds;
}

std::pair<Descriptor, Descriptor> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw std::bad_alloc();
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool SendDescriptors(int socket, const std::array<int, 2>& descriptors) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof descriptors), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
  return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) == 1;
}

void WriteShared(int memory, std::string_view bytes, std::uint64_t& offset) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(memory, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (written < 0) throw std::bad_alloc();
    bytes.remove_prefix(written);
    offset += written;
  }
}

std::string ReadShared(int memory, std::uint64_t size, std::uint64_t& offset) {
  std::string bytes(size, '\0');
  for (std::uint64_t done = 0; done < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(memory, bytes.data() + done, size - done, static_cast<off_t>(offset + done)));
    if (count <= 0) throw std::runtime_error("the backend's reply is cut short");
    done += count;
  }
  offset += size;
  return bytes;
}

void ThrowIfError(const v1::BackendReply& reply) {
  if (reply.error() == v1::BackendReply::INVALID_ARGUMENT) throw std::invalid_argument(reply.error_message());
  if (reply.error() == v1::BackendReply::OUT_OF_MEMORY) throw std::bad_alloc();
  if (reply.error() != v1::BackendReply::NONE) throw std::runtime_error(reply.error_message());
}

}  // namespace

BackendProcess::BackendProcess(std::vector<std::string> command) : program_(command.front()) {
  auto [ours, theirs] = SocketPair();
  control_ = std::move(ours);
  const auto attach = [socket = theirs.Get()] {
    dup2(socket, STDIN_FILENO);
    // A service manager signals every process of a unit, and the host needs its backend while it hands layers
    // over.
    for (const int each : {SIGINT, SIGTERM}) std::ignore = std::signal(each, SIG_IGN);
  };
  child_.emplace(ProcessOptions{.command = std::move(command), .prepare = attach});
  watcher_ = std::jthread([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { shutdown(control_.Get(), SHUT_RDWR); });
    pollfd closed{.fd = control_.Get()};
    TEMP_FAILURE_RETRY(poll(&closed, 1, -1));
    if (!stop.stop_requested()) EndWithChild();
  });
}

void BackendProcess::EndWithChild() {
  const std::scoped_lock lock(mutex_);
  child_->Stop(/*signal=*/0, std::chrono::seconds(1));
  const int status = child_->Wait();
  std::cerr << std::format("error: the backend {} has ended with status {}\n", Printable(program_), status);
  // To whatever restarts workers, a backend that was killed is a worker that was killed.
  if (status == 128 + SIGKILL) std::ignore = std::raise(SIGKILL);
  std::_Exit(1);
}

void BackendProcess::LimitThisThreadsCalls(std::int64_t seconds) { CallLimitSeconds() = seconds; }

void BackendProcess::AwaitReply(const Channel& channel) {
  // A second at a time, so that the time for which this process is frozen does not count.
  pollfd replied{.fd = channel.socket.Get(), .events = POLLIN};
  for (std::int64_t waited = 0; waited < CallLimitSeconds(); ++waited) {
    if (TEMP_FAILURE_RETRY(poll(&replied, 1, 1000)) != 0) return;
  }
  std::cerr << std::format("error: the backend has been stuck in one call for {} s\n", CallLimitSeconds());
  EndWithChild();
}

BackendProcess::Channel BackendProcess::TakeChannel() {
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) {
      Channel channel = std::move(idle_.back());
      idle_.pop_back();
      return channel;
    }
  }
  auto [ours, theirs] = SocketPair();
  Descriptor memory(memfd_create("swarmflow-backend", MFD_CLOEXEC));
  if (memory.Get() < 0) throw std::bad_alloc();
  if (!SendDescriptors(control_.Get(), {theirs.Get(), memory.Get()})) EndWithChild();
  return {std::move(ours), std::move(memory)};
}

BackendProcess::Result BackendProcess::Call(v1::BackendCall call, std::span<const std::string_view> tensors) {
  Channel channel = TakeChannel();
  for (const std::string_view tensor : tensors) call.add_tensor_sizes(tensor.size());
  std::uint64_t written = 0;
  WriteShared(channel.memory.Get(), call.SerializeAsString(), written);
  std::uint64_t size = written;
  for (const std::string_view tensor : tensors) WriteShared(channel.memory.Get(), tensor, written);
  if (TEMP_FAILURE_RETRY(send(channel.socket.Get(), &size, sizeof size, MSG_NOSIGNAL)) != sizeof size)
    EndWithChild();
  AwaitReply(channel);
  if (TEMP_FAILURE_RETRY(recv(channel.socket.Get(), &size, sizeof size, 0)) != sizeof size) EndWithChild();

  Result result;
  std::uint64_t read = 0;
  if (!result.reply.ParseFromString(ReadShared(channel.memory.Get(), size, read)))
    throw std::runtime_error("the backend's reply is not a BackendReply");
  for (const std::uint64_t each : result.reply.tensor_sizes())
    result.tensors.push_back(ReadShared(channel.memory.Get(), each, read));
  if (std::max(written, read) > kMaxIdleBytes) std::ignore = ftruncate(channel.memory.Get(), 0);
  {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(channel));
  }
  ThrowIfError(result.reply);
  return result;
}

}  // namespace swarmflow::training
