#include "activities/data/reading.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "activities/data/data_program.h"
#include "activities/data/tokenizers/unicode.h"
#include "activities/storage/errors.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

constexpr std::int64_t kPieceBytes = 1 << 20;
// By DataFormat.
constexpr std::array kDataFormatNames = {"auto", "text", "jsonl", "tokens", "csv", "parquet"};

class SourceReader {
 public:
  // Text goes to `take_text`, unless the tokenizer is one for DataProgram. Without a tokenizer, all text
  // does.
  SourceReader(const Reading& reading, const Tokenizer* tokenizer, std::int64_t vocab, Reading::Sink sink,
               std::function<void(std::string_view)> take_text)
      : reading_(reading),
        tokenizer_(tokenizer),
        vocab_(vocab),
        sink_(std::move(sink)),
        take_text_(std::move(take_text)) {
    for (const Source& source : reading.sources) total_ += source.size;
  }

  DataCounts ReadAll() {
    for (const Source& source : reading_.sources) {
      try {
        if (source.format == DataFormat::kTokens) {
          ReadIds(source);
        } else if (source.IsPlain() && (tokenizer_ == nullptr || tokenizer_->Native())) {
          ReadText(source);
        } else if (source.layout.count > 0) {
          ReadThroughProgram(source);
        }
      } catch (const InputError& error) {
        if (reading_.problems == nullptr) throw;
        if (!std::ranges::contains(*reading_.problems, error.what()))
          reading_.problems->emplace_back(error.what());
      }
      done_ += source.size;
    }
    counts_.examples -= counts_.dropped;
    return counts_;
  }

 private:
  void Report(std::int64_t within_file) const {
    if (reading_.progress) reading_.progress(done_ + within_file, total_);
  }

  void End(bool is_example) {
    ++(is_example ? counts_.examples : counts_.documents);
    if (sink_.end) sink_.end(is_example);
  }

  static void ExpectUntouched(const Source& source, const Ranges& file) {
    if (file.Size() != source.size || file.Touched())
      throw InputError("the data file {} has changed while it was read; try again when it is whole",
                       source.path.string());
  }

  void EachPiece(const Source& source, std::int64_t start,
                 const std::function<void(std::string_view)>& take) const {
    const std::unique_ptr<Ranges> file = OpenData(source.path);
    for (std::int64_t at = start; at < source.size; at += kPieceBytes) {
      ExpectUntouched(source, *file);
      take(file->Scan(at, std::min(kPieceBytes, source.size - at)));
      Report(std::min(at + kPieceBytes, source.size));
    }
  }

  void ReadIds(const Source& source) {
    const TokenLayout& layout = source.layout;
    std::int64_t index = 0;
    EachPiece(source, layout.offset, [&](std::string_view piece) {
      std::vector<TokenId> ids(piece.size() / layout.width);
      for (std::int64_t i = 0; i < std::ssize(ids); ++i, ++index) {
        const std::uint64_t id = IdAt(piece, i, layout.width);
        if (std::cmp_greater_equal(id, vocab_))
          RefuseId(source.path, id, index, layout.offset + (index * layout.width), vocab_);
        ids[i] = static_cast<TokenId>(id);
      }
      sink_.take(ids);
    });
    counts_.formats.emplace(layout.format);
    End(/*is_example=*/false);
  }

  static std::string NoTokenFor(const UnknownText& unknown) {
    return std::format("the tokenizer has no token for {:?}; remove it, or use another tokenizer",
                       unknown.bytes);
  }

  void ReadText(const Source& source) {
    std::int64_t line = 1;
    std::int64_t byte = source.layout.offset;
    const auto refuse = [&](std::string_view before, const std::string& complaint) {
      throw InputError("{}, line {} (byte {}): {}", source.path.string(),
                       line + std::ranges::count(before, '\n'), byte + std::ssize(before), complaint);
    };
    const auto take = [&](std::string_view text) {
      if (const std::size_t good =
              tokenizer_ != nullptr && tokenizer_->TakesAnyBytes() ? text.size() : Utf8Length(text);
          good < text.size())
        refuse(text.substr(0, good),
               "this is not UTF-8; convert the file, as with iconv -f latin1 -t UTF-8, or use the byte "
               "tokenizer");
      try {
        take_text_(text);
      } catch (const UnknownText& unknown) {
        refuse(text.substr(0, text.find(unknown.bytes)), NoTokenFor(unknown));
      }
      line += std::ranges::count(text, '\n');
      byte += std::ssize(text);
    };
    std::string held;
    EachPiece(source, source.layout.offset, [&](std::string_view piece) {
      held += piece;
      // The last character waits: it may be incomplete, and ending the document needs it.
      const std::size_t whole = CharacterStart(held, held.size() - 1);
      take(std::string_view(held).substr(0, whole));
      held.erase(0, whole);
    });
    counts_.formats.emplace("text");
    if (held.empty()) return;
    take(reading_.sources.size() > 1 && !held.ends_with('\n') ? held + '\n' : held);
    End(/*is_example=*/false);
  }

  void TakeIds(const Source& source, std::string_view bytes) const {
    std::vector<TokenId> ids(bytes.size() / sizeof(TokenId));
    std::memcpy(ids.data(), bytes.data(), bytes.size());
    for (const TokenId id : ids) {
      if ((id & ~kTarget) >= vocab_)
        throw InputError(
            "the tokenizer gives {} the id {}, and model.vocab is {}; use the model's own tokenizer",
            source.path.string(), id & ~kTarget, vocab_);
    }
    sink_.take(ids);
  }

  void ReadThroughProgram(const Source& source) {
    if (!program_) program_.emplace(tokenizer_);
    const std::unique_ptr<Ranges> file = OpenData(source.path);
    // The program has no access to S3, and takes only paths that are UTF-8.
    const fs::path local = program_->Scratch() / "data";
    fs::remove(local);
    if (IsObjectUrl(source.path)) {
      AtomicFile copy(local);
      ScanRange(*file, 0, source.size, [&](std::string_view bytes) {
        copy.Append(bytes);
        Report(0);
      });
      copy.Commit();
    } else {
      fs::create_symlink(fs::absolute(source.path), local);
    }
    bool within_reply = false;
    const auto listen = [&](DataProgram::Kind kind, std::string_view payload) {
      using enum DataProgram::Kind;
      within_reply = true;
      if (kind == kText) take_text_(payload);
      if (kind == kIds) TakeIds(source, payload);
      if (kind == kEndOfDocument || kind == kEndOfExample) End(kind == kEndOfExample);
      if (kind == kProgress) Report(std::stoll(std::string(payload)));
      within_reply = false;
    };
    const auto abandon = absl::Cleanup([&] {
      if (within_reply) program_.reset();
    });
    nlohmann::json met;
    try {
      met = program_->Ask({{"do", "read"},
                           {"path", local},
                           {"name", ValidUtf8(source.path.string())},
                           {"format", kDataFormatNames.at(std::to_underlying(source.format))},
                           {"field", reading_.field},
                           {"context", reading_.context},
                           {"answers_only", reading_.loss_on == LossOn::kAnswers},
                           {"alone", reading_.sources.size() == 1}},
                          listen);
    } catch (const UnknownText& unknown) {
      throw InputError("{}: {}", source.path.string(), NoTokenFor(unknown));
    }
    ExpectUntouched(source, *file);
    counts_.formats.insert(met["format"].get<std::string>());
    for (const auto& [name, count] : {std::pair("empty", &counts_.empty),
                                      {"cut", &counts_.cut},
                                      {"dropped", &counts_.dropped},
                                      {"passed_over", &counts_.passed_over}})
      *count += met.value(name, std::int64_t{0});
  }

  const Reading& reading_;
  const Tokenizer* tokenizer_;
  const std::int64_t vocab_;
  const Reading::Sink sink_;
  const std::function<void(std::string_view)> take_text_;
  std::optional<DataProgram> program_;
  DataCounts counts_;
  std::int64_t done_ = 0;
  std::int64_t total_ = 0;
};

}  // namespace

void RefuseId(const std::string& file, std::uint64_t id, std::int64_t index, std::int64_t byte,
              std::int64_t vocab) {
  if (std::cmp_greater_equal(id, Tokenizer::kMaxSize))
    throw InputError(
        "the data file {} has the id {} at token {} (byte {}), which no vocabulary holds; the file is "
        "damaged, or has negative ids",
        file, static_cast<std::int64_t>(id), index, byte);
  throw InputError(
      "the data file {} has the id {} at token {} (byte {}), and model.vocab is {}; raise it to the size of "
      "the data's vocabulary",
      file, id, index, byte, vocab);
}

std::vector<std::string> DataCounts::Warnings() const {
  std::vector<std::string> warnings;
  const auto warn = [&](std::int64_t count, std::string_view what) {
    if (count > 0) warnings.push_back(std::format("{}: {}", what, FormatCount(count)));
  };
  warn(cut, "examples that are longer than model.context, and are cut");
  warn(dropped, "examples that have no answer within model.context, and are left out");
  warn(empty, "records that are empty or have an empty answer, and are left out");
  warn(passed_over,
       "records whose text is used though they hold an example, for which set data.field to messages, prompt "
       "or instruction");
  return warnings;
}

DataCounts Reading::Read(const Tokenizer& tokenizer, std::int64_t vocab, const Sink& sink) const {
  if (sources.front().format != DataFormat::kTokens && tokenizer.Size() > vocab)
    throw InputError("the tokenizer has {} tokens, and model.vocab is {}; set it to {}", tokenizer.Size(),
                     vocab, tokenizer.Size());
  std::vector<TokenId> ids;
  const auto encode = [&](std::string_view text) {
    ids.clear();
    tokenizer.Encode(text, ids);
    sink.take(ids);
  };
  return SourceReader(*this, &tokenizer, vocab, sink, encode).ReadAll();
}

DataCounts Reading::Tokens(const Tokenizer& tokenizer, std::int64_t vocab,
                           const std::function<void(std::span<const TokenId>)>& take) const {
  const auto refuse_examples = [](bool is_example) {
    if (is_example)
      throw InputError(
          "the data has chats or completions, whose targets a token file cannot mark; train on it as it is");
  };
  return Read(tokenizer, vocab, {take, refuse_examples});
}

void Reading::Characters(std::set<char32_t>& characters) const {
  std::vector<bool> seen(0x110000);
  const auto note = [&](std::string_view text) {
    while (const std::optional<char32_t> character = TakeCharacter(text)) {
      if (!seen[*character]) characters.insert(*character);
      seen[*character] = true;
    }
  };
  SourceReader(*this, nullptr, 0, {}, note).ReadAll();
}

}  // namespace swarmflow::training
