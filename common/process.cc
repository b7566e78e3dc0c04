#include "common/process.h"

#include <absl/strings/ascii.h>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

namespace swarmflow {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::vector<std::string>& added) {
  std::vector<std::string> entries = added;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(added, [&](const std::string& own) { return own.starts_with(name); })) {
      entries.emplace_back(text);
    }
  }
  return entries;
}

Descriptor OpenLog(const fs::path& path) {
  return path.empty() ? Descriptor() : Descriptor(path, O_WRONLY | O_CREAT | O_APPEND);
}

}  // namespace

Process::Process(const ProcessOptions& options) : death_signal_(options.death_signal) {
  const std::string& program = options.command.front();
  if (access(program.c_str(), X_OK) != 0) ThrowErrno("run", program);
  const std::vector<std::string> environment = EnvironmentWith(options.environment);
  const std::vector<char*> argv = Pointers(options.command);
  const std::vector<char*> envp = Pointers(environment);
  const std::string complaint = "cannot run " + program + "\n";
  const Descriptor input("/dev/null", O_RDONLY);
  const Descriptor output = OpenLog(options.output);
  const Descriptor errors = OpenLog(options.errors);
  const pid_t parent = getpid();

  id_ = fork();
  if (id_ < 0) ThrowErrno("run", program);
  if (id_ > 0) return;

  setpgid(0, 0);
  dup2(input.Get(), STDIN_FILENO);
  if (output.Get() >= 0) dup2(output.Get(), STDOUT_FILENO);
  if (errors.Get() >= 0) dup2(errors.Get(), STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (options.prepare) options.prepare();
  // After `prepare`, because a change of user clears this setting.
  prctl(PR_SET_PDEATHSIG, death_signal_);
  if (getppid() == parent) execve(argv[0], argv.data(), envp.data());
  std::ignore = write(STDERR_FILENO, complaint.data(), complaint.size());
  _exit(127);
}

Process::~Process() { Stop(death_signal_); }

void Process::Signal(int signal) const {
  if (!status_) kill(id_, signal);
}

void Process::Reap(int flags) {
  int raw = 0;
  if (status_) return;
  const pid_t reaped = waitpid(id_, &raw, flags);
  if (reaped == id_) status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  if (reaped < 0 && errno == ECHILD) status_ = 127;
}

std::optional<int> Process::WaitFor(Duration patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Reap(WNOHANG); !status_ && std::chrono::steady_clock::now() < deadline; Reap(WNOHANG)) {
    std::this_thread::sleep_for(Duration(5));
  }
  return status_;
}

int Process::Wait() {
  while (!status_) Reap(0);
  return *status_;
}

void Process::Stop(int signal, Duration patience) {
  Signal(signal);
  if (!WaitFor(patience)) Signal(SIGKILL);
  Wait();
}

fs::path SiblingProgram(std::string_view name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

std::string PathWithSiblings() {
  const char* path = std::getenv("PATH");
  return "PATH=" + std::string(path == nullptr ? "/usr/bin:/bin" : path) + ':' + SiblingProgram("").string();
}

ProgramOutput RunProgram(std::vector<std::string> command, std::vector<std::string> environment) {
  const ScratchFolder folder(fs::temp_directory_path());
  const ProcessOptions options{.command = std::move(command),
                               .output = folder.Path() / "output",
                               .errors = folder.Path() / "errors",
                               .environment = std::move(environment)};
  return {Process(options).Wait(), ReadFile(options.output), ReadFile(options.errors)};
}

std::string_view ErrorIn(std::string_view log) {
  constexpr std::string_view kPrefix = "error: ";
  log = absl::StripAsciiWhitespace(log);
  log.remove_prefix(log.rfind('\n') + 1);
  return log.starts_with(kPrefix) ? log.substr(kPrefix.size()) : log;
}

std::vector<pid_t> ChildrenOf(pid_t parent) {
  std::vector<pid_t> children;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    std::string line;
    std::ifstream file(entry.path() / "stat");
    if (std::isdigit(entry.path().filename().c_str()[0]) == 0 || !std::getline(file, line)) continue;
    if (std::stoi(line.substr(line.rfind(')') + 3)) == parent) children.push_back(std::stoi(line));
  }
  return children;
}

}  // namespace swarmflow
