#include "apps/chat/line_editor.hpp"

#include <clocale>
#include <utility>

#include <histedit.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr int messages_remembered = 1000;

// A terminal that is asked to puts marks around what is pasted. libedit does not know them.
constexpr std::string_view mark_pastes = "\033[?2004h";
constexpr std::string_view stop_marking_pastes = "\033[?2004l";
constexpr const char* paste_start = "\033[200~";
constexpr const char* paste_end = "\033[201~";
constexpr std::wstring_view wide_paste_end = L"\033[201~";

// Past the stream's lock, which the thread that reads may hold.
void tell_terminal(std::FILE* screen, std::string_view sequence) {
  [[maybe_unused]] const auto written = ::write(fileno(screen), sequence.data(), sequence.size());
}

// Models speak UTF-8, whatever the user's locale says.
EditLine* open_editor(std::FILE* screen) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  if (!std::setlocale(LC_CTYPE, "C.UTF-8")) std::setlocale(LC_CTYPE, "");
  return el_init("floret", stdin, screen, screen);
}

/// A line may end in CR, in LF, or in both.
std::wstring with_plain_newlines(std::wstring_view text) {
  std::wstring plain;
  wchar_t other_half = 0;
  for (const wchar_t c : text) {
    const bool is_break = c == L'\r' || c == L'\n';
    if (std::exchange(other_half, 0) == c) continue;
    if (is_break) other_half = c == L'\r' ? L'\n' : L'\r';
    plain += is_break ? L'\n' : c;
  }
  return plain;
}

}  // namespace

LineEditor::LineEditor(std::FILE* screen)
    : screen_(screen), history_(history_init(), history_end), editor_(nullptr, el_end) {
  ::tcgetattr(STDIN_FILENO, &modes_);
  editor_.reset(open_editor(screen));
  if (!history_ || !editor_) fail(Fault::internal, "cannot set the terminal up for editing");
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, messages_remembered);
  history(history_.get(), &event, H_SETUNIQUE, 1);

  EditLine* editor = editor_.get();
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_PROMPT, prompt);
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_SIGNAL, 1);  // For a resized window, and for Ctrl-Z.
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_source(editor, nullptr);
  // While a line is edited, Ctrl-C is a key and not a signal: now, and when the modes are reread.
  el_set(editor, EL_SETTY, "-d", "intr=", "-intr", nullptr);
  // The narrow form of this leaks its copies of the two texts.
  el_wset(editor, EL_ADDFN, L"floret-clear", L"Clear the message", clear);
  el_set(editor, EL_BIND, "^C", "floret-clear", nullptr);
  el_wset(editor, EL_ADDFN, L"floret-paste", L"Insert a pasted block", paste);
  el_set(editor, EL_BIND, paste_start, "floret-paste", nullptr);
}

std::optional<std::string> LineEditor::read() {
  for (;;) {
    tell_terminal(screen_, mark_pastes);
    int length = 0;
    const char* typed = el_gets(editor_.get(), &length);
    if (typed == nullptr) return std::nullopt;
    std::string_view line = typed;
    if (line.ends_with('\n')) line.remove_suffix(1);
    earlier_lines_ += line;
    if (!line.ends_with('\\')) break;
    earlier_lines_.back() = '\n';
  }
  HistEvent event;
  if (!trim(earlier_lines_).empty())
    history(history_.get(), &event, H_ENTER, earlier_lines_.c_str());
  return std::exchange(earlier_lines_, {});
}

void LineEditor::offer(std::string_view text) {
  el_push(editor_.get(), fmt::format("{}{}{}", paste_start, text, paste_end).c_str());
}

void LineEditor::restore_terminal() const {
  tell_terminal(screen_, stop_marking_pastes);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes_);
}

LineEditor& LineEditor::owner_of(EditLine* editor) {
  void* owner = nullptr;
  el_get(editor, EL_CLIENTDATA, &owner);
  return *static_cast<LineEditor*>(owner);
}

const char* LineEditor::prompt(EditLine* editor) {
  return owner_of(editor).earlier_lines_.empty() ? ">>> " : "... ";
}

unsigned char LineEditor::clear(EditLine* editor, int /*key*/) {
  owner_of(editor).earlier_lines_.clear();
  const LineInfoW* line = el_wline(editor);
  const auto length = static_cast<int>(line->lastchar - line->buffer);
  el_cursor(editor, length);
  el_deletestr(editor, length);
  return CC_REFRESH;
}

unsigned char LineEditor::paste(EditLine* editor, int /*key*/) {
  std::wstring text;
  for (wchar_t c = 0; !text.ends_with(wide_paste_end); text += c) {
    if (el_wgetc(editor, &c) != 1) return CC_EOF;
  }
  text.resize(text.size() - wide_paste_end.size());
  el_winsertstr(editor, with_plain_newlines(text).c_str());
  return CC_REFRESH;
}

}  // namespace floret
