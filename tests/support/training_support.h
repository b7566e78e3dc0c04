#pragma once

#include <set>

#include "activities/client/training_client.h"
#include "tests/support/support.h"

namespace swarmflow::test {

// Words in a seeded order: text with something to learn in it.
std::string SampleText(std::size_t bytes = 20'000);

// A model of six layers that takes milliseconds for a step, with its data and checkpoints in `folder`.
training::Config TinyConfig(const fs::path& folder, std::int64_t steps);
// A manifest for tests that have no backend: an embedding, blocks of one matrix and a bias each, and a head.
training::Manifest PlainManifest(const training::Config& config);
// What Prepare makes of its data.
v1::RunIdentity PreparedRun(const training::Config& config);
// Writes a checkpoint of constant weights into its checkpoint.dir, and gives the folder.
fs::path WriteCheckpoint(const training::Config& config, v1::RunIdentity run, std::int64_t step);
fs::path SaveConfig(const fs::path& folder, const training::Config& config);

ProgramOutput Swarmctl(std::vector<std::string> arguments);
// Runs it with --output json, expects success, and parses the last line.
nlohmann::json SwarmctlJson(std::vector<std::string> arguments);

void StartWorkers(TestCluster& cluster, int count);
void StartTraining(TestCluster& cluster, const std::string& id, const training::Config& config);
training::Progress ProgressOf(TestCluster& cluster, const std::string& id);
// These wait for as long as the run keeps reaching new steps.
training::Progress AwaitStatus(TestCluster& cluster, const std::string& id, const std::string& status);
training::Progress AwaitStatus(const Client& client, const std::string& id, const std::string& status);

// Waits until the run's layers are on exactly this many workers, all of them running, and it has made a step
// there.
training::Progress AwaitWorking(TestCluster& cluster, const std::string& id, std::size_t workers);
std::set<std::string> WorkersIn(const training::Progress& progress);
// The texts of the run's events of one kind, a line each.
std::string EventTexts(const Client& client, const std::string& id, const std::string& kind);

// The bytes that `swarmctl train export` writes.
std::string ExportedBytes(const fs::path& checkpoint_dir);

// Those bytes for the configuration, trained on one worker with nothing going wrong.
std::string UndisturbedWeights(training::Config config);

}  // namespace swarmflow::test
