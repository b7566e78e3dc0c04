#include "bench/engine.h"

#include <atomic>
#include <cmath>
#include <future>
#include <regex>
#include <thread>

#include "common/metrics.h"
#include "common/program/stop_signal.h"
#include "common/random.h"

namespace swarmflow::bench {
namespace {

// An activity's input and its result, each a JSON string of 100 letters.
constexpr double kPayloadBytes = 2 * 102;

double GapQuantile(const std::vector<double>& times, double quantile) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < times.size(); ++i) gaps.push_back(times[i] - times[i - 1]);
  std::ranges::sort(gaps);
  return gaps.at(static_cast<std::size_t>(std::ceil(quantile * static_cast<double>(gaps.size()))) - 1);
}

}  // namespace

void ServeAs(const std::string& role, int count, const std::string& address) {
  CatchStopSignals();
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      Worker worker(Client({.address = address}), {.task_queue = role == "local" ? kLocalQueue : kQueue});
      if (role != "activities") RegisterWorkflows(worker);
      if (role != "workflows") RegisterActivities(worker);
      worker.Run(stop);
    });
  }
  while (!WaitForStop(std::chrono::hours(1))) {
  }
  for (std::jthread& thread : threads) thread.request_stop();
}

EngineBench::EngineBench(const fs::path& parent, const Options& options)
    : folder_(parent),
      queue_(options.local ? kLocalQueue : kQueue),
      postgres_(folder_.Path()),
      address_(StartServer(options.database_round_trip)),
      client_({.address = address_}) {
  for (const char* role : options.local ? std::vector{"local"} : std::vector{"workflows", "activities"})
    workers_.push_back(StartWorkers(role, 1));
  Run(kChain, 30);
  Run(kFanOut, 100);
  RunMany(64);
  std::ignore = TakeCalls();
}

std::string EngineBench::StartServer(std::chrono::microseconds database_round_trip) {
  const fs::path program = SiblingProgram("swarmflow-server");
  const fs::path log = folder_.Path() / "server.log";
  std::string url = postgres_.Url();
  if (const ProgramOutput migrated = RunProgram({program, "migrate", "--db", url}); migrated.status != 0)
    throw std::runtime_error(migrated.errors);
  std::smatch found;
  if (database_round_trip.count() > 0 && std::regex_search(url, found, std::regex("host=(\\S+)")))
    url +=
        " host=" + proxy_.emplace(folder_.Path() / "proxy", found.str(1), database_round_trip).SocketFolder();
  server_ = std::make_unique<Process>(
      ProcessOptions{.command = {program, "start", "--db", url, "--listen", "127.0.0.1:0"},
                     .errors = log,
                     .environment = {"SWARMFLOW_LOG=info"}});
  while (!server_->WaitFor(Duration(10))) {
    const std::string text = fs::exists(log) ? ReadFile(log) : "";
    if (std::regex_search(text, found, std::regex("listening on ([0-9.:]+)"))) return found.str(1);
  }
  throw std::runtime_error(std::string(ErrorIn(ReadFile(log))));
}

double EngineBench::ServerCpuMs() const {
  return TreeCpuMs(server_->Id()) +
         TreeCpuMs(std::stoi(ReadFile(folder_.Path() / "postgres/data/postmaster.pid")));
}

Figures EngineBench::Measure(const std::string& name) {
  const int size =
      std::map<std::string, int>{{"chain", 200}, {"fanout", 1000}, {"many", 500}, {"pipeline", 3}}.at(name);
  // Each transaction that writes takes the next number.
  const auto commits = [&] { return std::stod(Sql("SELECT pg_snapshot_xmax(pg_current_snapshot())")); };
  const double commits_before = commits();
  const double cpu_before = ServerCpuMs();
  const Stopwatch watch;
  std::string id;
  if (name == "many") {
    RunMany(size);
  } else {
    id = Run(name == "chain" ? kChain : name == "fanout" ? kFanOut : kPipeline, size);
  }
  const double seconds = watch.Seconds();
  const double cpu_ms = ServerCpuMs() - cpu_before;
  const double commit_count = commits() - commits_before;
  const std::vector<double> calls = TakeCalls();

  Figures figures{{"n", size}, {"seconds", seconds}};
  int activities = size;
  if (name == "chain") {
    figures.update({{"mean_ms", 1000 * seconds / size},
                    {"p50_ms", GapQuantile(calls, 0.5)},
                    {"p99_ms", GapQuantile(calls, 0.99)}});
  } else if (name == "fanout") {
    figures["activities_per_s"] = size / seconds;
  } else if (name == "many") {
    activities *= 3;
    figures["workflows_per_s"] = size / seconds;
  } else {
    activities *= kActivitiesInStep;
    figures["s_per_step"] = seconds / size;
    figures["history_bytes_per_activity"] =
        (static_cast<double>(client_.Describe(id).history_bytes) / activities) - kPayloadBytes;
  }
  figures.update({{"activities", activities},
                  {"executions", calls.size()},
                  {"commits_per_activity", commit_count / activities},
                  {"server_cpu_ms_per_activity", cpu_ms / activities}});
  return figures;
}

std::string EngineBench::Run(Workflow<void(int)> workflow, int size) const {
  std::string id = MakeUuid();
  client_.Await(client_.Start(workflow, size, {.id = id, .task_queue = queue_}));
  return id;
}

std::unique_ptr<Process> EngineBench::StartWorkers(const std::string& role, int count) const {
  return std::make_unique<Process>(
      ProcessOptions{.command = {SiblingProgram("swarmflow-bench"), "--serve", role, "--count",
                                 std::to_string(count), "--address", address_},
                     .errors = folder_.Path() / (role + ".log"),
                     .death_signal = SIGTERM});
}

std::string EngineBench::Sql(const std::string& statement) const {
  const ProgramOutput result = RunProgram(
      {server::PostgresProgram("psql"), "-XAt", "--dbname", postgres_.Url(), "--command", statement});
  if (result.status != 0) throw std::runtime_error(result.errors);
  return result.output;
}

void EngineBench::RunMany(int count) const {
  std::atomic<int> left = count;
  std::vector<std::future<void>> callers(64);
  for (std::future<void>& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      while (left-- > 0) Run(kChain, 3);
    });
  }
  for (std::future<void>& caller : callers) caller.get();
}

std::vector<double> EngineBench::TakeCalls() const {
  return client_.Await(client_.Start(kTakeCallTimes, {.id = MakeUuid(), .task_queue = queue_}));
}

}  // namespace swarmflow::bench
