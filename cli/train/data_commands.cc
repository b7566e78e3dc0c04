#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <iostream>

#include "activities/client/config_file.h"
#include "activities/data/data_program.h"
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
  std::vector<std::string> exclude;
  std::int64_t context = 1024;
  training::LossOn loss_on = training::LossOn::kAnswers;
  std::size_t shown_examples = 1;
};

// The data that the flags name, ready to be gone through.
struct OpenedData {
  OpenedData(const DataFlags& flags, std::vector<std::string>* problems)
      : sources(training::FindSources(training::ResolveDataPath(flags.path), flags.format, nullptr,
                                      {flags.exclude, problems})),
        reading{sources,
                flags.field,
                [this](std::int64_t done, std::int64_t total) { progress.Show(done, total); },
                flags.context,
                flags.loss_on,
                problems} {
    CatchStopSignals();
    training::Config named;
    const std::string beside = training::TokenizerBeside(sources.front().path);
    if (training::StoreOf(beside).SizeOf(beside)) named.data.tokenizer = beside;
    if (!flags.tokenizer.empty()) training::SetConfigKey(named, "data.tokenizer", flags.tokenizer);
    if (NamesTokenizerFile(named.data))
      named.data.tokenizer = training::ResolveModelPath(named.data.tokenizer);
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
  std::optional<OpenedData> data(std::in_place, flags, nullptr);
  training::TokenWriter writer(to, data->vocab);
  const std::int64_t documents =
      data->reading
          .Tokens(*data->tokenizer, data->vocab, [&](std::span<const TokenId> ids) { writer.Append(ids); })
          .documents;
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

// The readers' errors name a run's keys, which here are flags.
std::string NamingFlags(const std::string& message) {
  return absl::StrReplaceAll(message, {{"set data.field ", "set --field "},
                                       {"set data.format ", "set --format "},
                                       {"set data.loss_on ", "set --loss-on "},
                                       {"with data.exclude", "with --exclude"},
                                       {"and model.vocab ", "and --vocab "},
                                       {"model.context", "--context"}});
}

// Turns ids into text for display.
class Decoder {
 public:
  explicit Decoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    if (!tokenizer.Native()) program_.emplace(&tokenizer);
  }

  std::string Text(std::span<const TokenId> ids, std::span<const TokenId> before = {}) {
    return ValidUtf8(program_ ? program_->Decode(ids, before) : tokenizer_.Decode(ids));
  }

  // The example's ids, which of them are targets, and its text with those in brackets.
  OrderedJson Example(const std::vector<TokenId>& words) {
    const auto is_target = [](TokenId word) { return word >= training::kTarget; };
    std::vector<TokenId> ids;
    std::string text;
    for (const auto stretch : words | std::views::chunk_by([&](TokenId left, TokenId right) {
                                return is_target(left) == is_target(right);
                              })) {
      const std::size_t first = ids.size();
      for (const TokenId word : stretch) ids.push_back(word & ~training::kTarget);
      const std::string part = Text(std::span(ids).subspan(first), std::span(ids).first(first));
      text += is_target(stretch.front()) ? "⟦" + part + "⟧" : part;
    }
    return {{"ids", ids},
            {"targets", words | std::views::transform(is_target) | std::ranges::to<std::vector>()},
            {"text", text}};
  }

 private:
  const Tokenizer& tokenizer_;
  std::optional<training::DataProgram> program_;
};

// What a reading's ids show.
struct Tally {
  static constexpr std::size_t kFirstIds = 24;

  void Take(std::span<const TokenId> words) {
    for (const TokenId word : words) {
      const TokenId id = word & ~training::kTarget;
      if (first.size() < kFirstIds) first.push_back(id);
      seen[id] = true;
    }
    tokens += std::ssize(words);
    const std::int64_t marked =
        std::ranges::count_if(words, [](TokenId word) { return word >= training::kTarget; });
    targets += marked;
    if (marked > 0 && examples.size() < wanted_examples) examples.emplace_back(std::from_range, words);
  }

  std::vector<bool> seen;
  std::size_t wanted_examples = 0;
  std::vector<TokenId> first;
  std::vector<std::vector<TokenId>> examples;
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
};

void InspectData(const Globals& globals, const DataFlags& flags) {
  std::vector<std::string> problems;
  std::optional<OpenedData> data(std::in_place, flags, &problems);
  Tally tally{std::vector<bool>(data->vocab), flags.shown_examples};
  const training::DataCounts counts =
      data->reading.Read(*data->tokenizer, data->vocab, {std::bind_front(&Tally::Take, &tally)});
  const std::int64_t files = std::ssize(data->sources);
  std::int64_t bytes = 0;
  for (const training::Source& source : data->sources) bytes += source.size;
  const std::unique_ptr<Tokenizer> tokenizer = data->has_tokenizer ? std::move(data->tokenizer) : nullptr;
  data.reset();
  if (problems.size() == 1) throw training::InputError("{}", problems.front());
  for (const std::string& problem : problems) Tell(NamingFlags(problem));
  if (!problems.empty())
    throw training::InputError("those {} files cannot be used; mend them, or leave them out with --exclude",
                               problems.size());
  for (const std::string& warning : counts.Warnings()) Tell("warning: " + NamingFlags(warning));
  if (tally.tokens == 0) throw training::InputError("the data {} has nothing to train on", flags.path);

  OrderedJson text;
  OrderedJson examples = OrderedJson::array();
  if (tokenizer) {
    Decoder decoder(*tokenizer);
    text = decoder.Text(tally.first);
    for (const std::vector<TokenId>& example : tally.examples) examples.push_back(decoder.Example(example));
  }
  const std::string format = absl::StrJoin(counts.formats, ", ");
  const std::int64_t distinct = std::ranges::count(tally.seen, true);
  const std::int64_t least_vocab =
      tally.seen.rend() - std::ranges::find(tally.seen.rbegin(), tally.seen.rend(), true);
  Rows rows = {{"format", format}, {"files", FormatCount(files)}, {"size", FormatBytes(bytes)}};
  if (counts.documents > 0 || counts.examples == 0)
    rows.push_back({"documents", FormatCount(counts.documents)});
  if (counts.examples > 0)
    rows.push_back({"examples", std::format("{}, with {} targets", FormatCount(counts.examples),
                                            FormatCount(tally.targets))});
  rows.push_back({"tokens", FormatCount(tally.tokens)});
  rows.push_back({"ids", std::format("{} different ones, all below {}", distinct, least_vocab)});
  if (examples.empty()) rows.push_back({"first ids", std::format("{:n}", tally.first)});
  if (examples.empty() && text.is_string()) rows.push_back({"first text", Readable(text)});
  globals.Print({{"format", format},
                 {"files", files},
                 {"bytes", bytes},
                 {"documents", counts.documents},
                 {"examples", counts.examples},
                 {"empty", counts.empty},
                 {"cut", counts.cut},
                 {"dropped", counts.dropped},
                 {"tokens", tally.tokens},
                 {"targets", tally.targets},
                 {"distinct_ids", distinct},
                 {"least_vocab", least_vocab},
                 {"first_ids", tally.first},
                 {"first_text", text},
                 {"first_examples", examples}},
                rows);
  for (int number = 1; const OrderedJson& example : globals.WantsJson() ? OrderedJson() : examples)
    std::cout << std::format("\nexample {}, with its targets in ⟦brackets⟧:\n{}\n", number++,
                             Printable(example["text"].get<std::string>(), "\n\t"));
}

void RunNamingFlags(void (*run)(const Globals&, const DataFlags&), const Globals& globals,
                    const DataFlags& flags) {
  try {
    run(globals, flags);
  } catch (const training::InputError& error) {
    throw std::runtime_error(NamingFlags(error.what()));
  }
}

}  // namespace

void AddDataCommands(CLI::App& app, const Globals& globals) {
  const auto flags = std::make_shared<DataFlags>();
  CLI::App* group = app.add_subcommand("data", "Check and tokenize data")->require_subcommand(1);
  group->footer(Examples({"data inspect corpus/ --tokenizer char", "data inspect chats.jsonl --model base/",
                          "data prepare corpus.jsonl --tokenizer tokenizer.json --to train.npy"}));
  CLI::App* inspect = group->add_subcommand("inspect", "Read all of some data, and count its tokens")
                          ->callback([&globals, flags] { RunNamingFlags(InspectData, globals, *flags); });
  CLI::App* prepare =
      group->add_subcommand("prepare", "Turn data into one token file")->callback([&globals, flags] {
        RunNamingFlags(PrepareData, globals, *flags);
      });
  for (CLI::App* command : {inspect, prepare}) {
    command->add_option("PATH", flags->path, "Text, records or token ids, as a file or a folder")->required();
    command->add_option(
        "--tokenizer,--model", flags->tokenizer,
        "byte, which is the default, char, a tokenizer.json, or a model's folder or hf:// name");
    AddChoice(*command, "--format", flags->format, {"auto", "text", "jsonl", "tokens", "csv", "parquet"},
              "What the files are, if their names do not say");
    command->add_option("--field", flags->field, "Where a record has its text")->capture_default_str();
    command
        ->add_option("--exclude", flags->exclude, "Leave out the files and folders that match, as in '*.jpg'")
        ->type_name("PATTERN")
        ->allow_extra_args(false)
        ->delimiter(',');
    command->add_option("--vocab", flags->vocab, "Refuse an id that is not below this, as model.vocab would")
        ->check(CLI::Range(std::int64_t{2}, Tokenizer::kMaxSize));
  }
  inspect->add_option("--context", flags->context, "Cut examples to this many tokens")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  AddChoice(*inspect, "--loss-on", flags->loss_on, {"answers", "all"},
            "Which tokens of an example are targets");
  inspect->add_option("--show", flags->shown_examples, "How many examples to show")
      ->check(CLI::Range(0, 1000))
      ->capture_default_str();
  prepare->add_option("--to", flags->to, "The .npy or .bin file to write")->type_name("FILE")->required();
}

}  // namespace swarmflow::cli
