#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "activities/client/config_file.h"
#include "activities/data/run_data.h"
#include "activities/storage/errors.h"
#include "cli/flags.h"
#include "cli/output/data_progress.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::cli {
namespace {

using training::TokenId;
using training::Tokenizer;

struct DataFlags {
  std::string path;
  std::string to;
  std::string tokenizer;
  training::DataFormat format = training::DataFormat::kAuto;
  std::string field = "text";
  std::optional<std::int64_t> vocab;
};

// The data that the flags name, ready to be gone through.
struct OpenedData {
  explicit OpenedData(const DataFlags& flags)
      : sources(training::FindSources(training::ResolveDataPath(flags.path), flags.format)),
        reading{sources, flags.field,
                [this](std::int64_t done, std::int64_t total) { progress.Show(done, total); }} {
    CatchStopSignals();
    training::Config named;
    const std::string beside = training::TokenizerBeside(sources.front().path);
    if (training::StoreOf(beside).SizeOf(beside)) named.data.tokenizer = beside;
    if (!flags.tokenizer.empty()) training::SetConfigKey(named, "data.tokenizer", flags.tokenizer);
    tokenizer = training::MakeTokenizer(named.data.tokenizer, {reading});
    has_tokenizer = sources.front().format != training::DataFormat::kTokens || named.data.tokenizer != "byte";
    const std::int64_t widest = std::ranges::max(sources, {}, [](const training::Source& each) {
                                  return each.layout.width;
                                }).layout.width;
    vocab = flags.vocab.value_or(has_tokenizer ? tokenizer->Size()
                                 : widest <= 2 ? 1 << (8 * widest)
                                               : Tokenizer::kMaxSize);
    training::ExpectTokenizer(sources, *tokenizer, vocab);
  }

  DataProgress progress;
  std::vector<training::Source> sources;
  training::Reading reading;
  std::unique_ptr<Tokenizer> tokenizer;
  bool has_tokenizer = false;
  std::int64_t vocab = 0;
};

void CheckTarget(const DataFlags& flags) {
  const fs::path to = training::ResolvePath(flags.to);
  const std::string ending = absl::AsciiStrToLower(to.extension().string());
  if (ending != ".npy" && ending != ".bin")
    throw CLI::ValidationError("--to", "name a file that ends in .npy, or in .bin for nanoGPT's format");
  training::ExpectOutside(training::ResolvePath(flags.path), to);
  const std::string beside = training::TokenizerBeside(to);
  const bool exists =
      training::IsObjectUrl(to) ? training::StoreOf(to).SizeOf(to).has_value() : fs::exists(to);
  if (exists && !training::StoreOf(beside).SizeOf(beside))
    throw training::InputError(
        "{} exists, and was not made from text by this command; delete it, or choose another name",
        to.string());
}

void PrepareData(const Globals& globals, const DataFlags& flags) {
  CheckTarget(flags);
  const std::string to = training::ResolvePath(flags.to);
  std::optional<OpenedData> data(std::in_place, flags);
  training::TokenWriter writer(to, data->vocab);
  const std::int64_t documents = data->reading.Tokens(
      *data->tokenizer, data->vocab, [&](std::span<const TokenId> ids) { writer.Append(ids); });
  // So that no crash leaves new ids beside an old tokenizer.
  const std::string beside = training::TokenizerBeside(to);
  for (const std::string& old : {to, beside}) {
    if (training::StoreOf(old).SizeOf(old)) training::StoreOf(old).Delete(old);
  }
  if (data->has_tokenizer) training::WriteStored(beside, data->tokenizer->Json());
  const std::int64_t tokens = writer.Commit().count;
  const OrderedJson vocab = data->has_tokenizer ? OrderedJson(data->tokenizer->Size()) : OrderedJson();
  data.reset();
  Rows rows = {{"wrote", flags.to}, {"documents", FormatCount(documents)}, {"tokens", FormatCount(tokens)}};
  if (!vocab.is_null())
    rows.push_back({"tokenizer", std::format("{}, with {} tokens", training::TokenizerBeside(flags.to),
                                             FormatCount(vocab))});
  globals.Print({{"path", flags.to}, {"documents", documents}, {"tokens", tokens}, {"vocab", vocab}}, rows);
}

void InspectData(const Globals& globals, const DataFlags& flags) {
  constexpr std::size_t kShown = 24;
  std::optional<OpenedData> data(std::in_place, flags);
  std::vector<TokenId> first;
  std::vector<bool> seen(data->vocab);
  std::int64_t tokens = 0;
  const std::int64_t documents =
      data->reading.Tokens(*data->tokenizer, data->vocab, [&](std::span<const TokenId> ids) {
        first.append_range(ids.first(std::min(kShown - first.size(), ids.size())));
        tokens += std::ssize(ids);
        for (const TokenId id : ids) seen[id] = true;
      });
  std::set<std::string> formats;
  std::int64_t bytes = 0;
  for (const training::Source& source : data->sources) {
    formats.emplace(source.layout.format);
    bytes += source.size;
  }
  const std::string format = absl::StrJoin(formats, ", ");
  const std::int64_t files = std::ssize(data->sources);
  const std::int64_t distinct = std::ranges::count(seen, true);
  const std::int64_t least_vocab = seen.rend() - std::ranges::find(seen.rbegin(), seen.rend(), true);
  const OrderedJson text =
      data->has_tokenizer ? OrderedJson(ValidUtf8(data->tokenizer->Decode(first))) : OrderedJson();
  data.reset();
  Rows rows = {{"format", format},
               {"files", FormatCount(files)},
               {"size", FormatBytes(bytes)},
               {"documents", FormatCount(documents)},
               {"tokens", FormatCount(tokens)},
               {"ids", std::format("{} different ones, all below {}", distinct, least_vocab)},
               {"first ids", std::format("{:n}", first)}};
  if (text.is_string()) rows.push_back({"first text", Readable(text)});
  globals.Print({{"format", format},
                 {"files", files},
                 {"bytes", bytes},
                 {"documents", documents},
                 {"tokens", tokens},
                 {"distinct_ids", distinct},
                 {"least_vocab", least_vocab},
                 {"first_ids", first},
                 {"first_text", text}},
                rows);
}

// The readers' errors name a run's keys, which here are flags.
void RunNamingFlags(void (*run)(const Globals&, const DataFlags&), const Globals& globals,
                    const DataFlags& flags) {
  try {
    run(globals, flags);
  } catch (const training::InputError& error) {
    std::string message = error.what();
    for (const auto& [key, flag] :
         std::map<std::string_view, std::string_view>{{"set data.field ", "set --field "},
                                                      {"set data.format ", "set --format "},
                                                      {"and model.vocab ", "and --vocab "}}) {
      if (const std::size_t at = message.rfind(key); at != std::string::npos)
        message.replace(at, key.size(), flag);
    }
    throw std::runtime_error(message);
  }
}

}  // namespace

void AddDataCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<DataFlags>();
  CLI::App* group = app.add_subcommand("data", "Check and tokenize data")->require_subcommand(1);
  group->footer(Examples({"data inspect corpus/ --tokenizer char",
                          "data prepare corpus.jsonl --tokenizer tokenizer.json --to train.npy"}));
  CLI::App* inspect = group->add_subcommand("inspect", "Read all of some data, and count its tokens")
                          ->callback([&globals, flags] { RunNamingFlags(InspectData, globals, *flags); });
  CLI::App* prepare =
      group->add_subcommand("prepare", "Turn data into one token file")->callback([&globals, flags] {
        RunNamingFlags(PrepareData, globals, *flags);
      });
  for (CLI::App* command : {inspect, prepare}) {
    command->add_option("PATH", flags->path, "Text, JSON Lines or token ids, as a file or a folder")
        ->required();
    command->add_option("--tokenizer", flags->tokenizer,
                        "byte, which is the default, char or a tokenizer.json");
    AddChoice(*command, "--format", flags->format, {"auto", "text", "jsonl", "tokens"},
              "What the files are, if their names do not say");
    command->add_option("--field", flags->field, "Where a line of JSON has its text")->capture_default_str();
    command->add_option("--vocab", flags->vocab, "Refuse an id that is not below this, as model.vocab would")
        ->check(CLI::Range(std::int64_t{2}, Tokenizer::kMaxSize));
  }
  prepare->add_option("--to", flags->to, "The .npy or .bin file to write")->type_name("FILE")->required();
}

}  // namespace swarmflow::cli
