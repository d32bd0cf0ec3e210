#include "runtime/training/run_folder.hpp"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/folder_lock.hpp"

namespace floret {

namespace fs = std::filesystem;

RunFolder::RunFolder(fs::path path, bool resume) : path_(std::move(path)) {
  std::error_code error;
  made_ = fs::create_directories(path_, error);
  if (error) refuse("cannot make the folder {}: {}", path_.string(), error.message());
  auto lock = lock_folder(path_);
  if (!lock) refuse("another trainer is using {}; stop it, or use another --out", path_.string());
  lock_ = std::move(*lock);
  if (!resume && !fs::is_empty(path_)) {
    refuse("{} is not empty; add --resume to continue its run, or use another --out",
           path_.string());
  }
  remove_drafts(path_);
  if (fs::exists(checkpoint())) return;
  // A run writes nothing but metrics before its checkpoint, so anything else is another's.
  for (const fs::path& file : fs::directory_iterator(path_)) {
    if (file == metrics()) continue;
    refuse(
        "{} holds {}, but no checkpoint to resume from; use another --out. An adapter can be "
        "trained further as --adapter",
        path_.string(), file.filename().string());
  }
}

RunFolder::~RunFolder() {
  if (made_) ::rmdir(path_.c_str());
}

void RunFolder::keep_metrics_through(std::int64_t step) {
  if (!fs::exists(metrics())) return;
  std::ifstream file(metrics());
  std::uintmax_t kept = 0;
  // A line without its end was cut short by a kill.
  for (std::string text; std::getline(file, text) && !file.eof(); kept += text.size() + 1) {
    const auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.contains("step") && line["step"] > step) break;
  }
  fs::resize_file(metrics(), kept);
}

void RunFolder::add_metrics(const nlohmann::ordered_json& line) {
  if (!metrics_.is_open()) metrics_.open(metrics(), std::ios::app);
  if (!(metrics_ << line.dump() + "\n" << std::flush)) {
    fail(Fault::internal, "cannot write {}: {}", metrics().string(), system_error_text());
  }
}

}  // namespace floret
