// An input is a chat template, and perhaps then its tokenizer_config.json and a conversation.

#include "runtime/base/contains.hpp"
#include "runtime/base/json.hpp"
#include "runtime/chat/chat_template.hpp"
#include "runtime/tokenizer/utf8.hpp"
#include "tests/fuzz/small_model.hpp"

namespace floret::fuzz {
namespace {

using nlohmann::ordered_json;

constexpr const char* usual_config = R"({"bos_token": "<|start|>", "eos_token": "<|end|>"})";

/// With the text of one message.
Conversation conversation_saying(const std::string& text) {
  static const ordered_json messages = ordered_json::parse(R"([
    {"role": "user", "content": ""},
    {"role": "assistant", "content": " İ ß\n€ %s {0}",
     "tool_calls": [{"function": {"name": "f", "arguments": {"a": [1, 2.5, null, true]}}}]}])");
  Conversation conversation{messages};
  conversation.messages[0]["content"] = text;
  return conversation;
}

void use(const ChatTemplate& chat, const Conversation& conversation) {
  const std::string text = chat.render(conversation);
  expect(utf8::valid_size(text) == text.size(), "a rendering is UTF-8");
  if (text.size() > 2000) return;  // Tokenizing it would take most of the fuzzer's time.

  Transcript transcript;
  accepts([&] { transcript = chat.transcribe(conversation, byte_tokenizer(), 1000); });
  int reached = 0;
  for (const auto [begin, end] : transcript.assistant_turns) {
    expect(reached <= begin && begin < end && end <= std::ssize(transcript.ids),
           "the turns lie in the text, in order");
    reached = end;
  }
}

void check_text_stays_text(const ChatTemplate& chat) {
  const std::string secret = "<|secret|>";
  const Conversation conversation = conversation_saying(secret);
  use(chat, conversation);
  if (chat.render(conversation).size() > 2000) return;
  if (!contains(chat.encode(conversation, byte_tokenizer()), byte_tokenizer().find(secret))) return;
  expect(chat.source_for_tools().find("secret") != std::string::npos,
         "only a template's own text gives a special token");
}

void render(const Inputs& parts) {
  MemoryRepository::Files files{
      {"tokenizer_config.json", parts.size() > 1 ? parts[1] : usual_config}};
  if (!parts[0].empty()) files["chat_template.jinja"] = parts[0];
  MemoryRepository repository(std::move(files));
  const auto chat = ChatTemplate::find(repository);
  if (!chat) refuse("there is no template");
  if (parts.size() == 1) check_text_stays_text(*chat);
  if (parts.size() < 3) return;
  const ordered_json messages = parse_ordered_json(parts[2], "the messages");
  use(*chat, {messages, messages.size() > 2 ? messages : ordered_json()});
}

bool run(std::string_view input) {
  return accepts([&] { render(parts_of(input)); });
}

constexpr const char* turns = R"({{ bos_token }}{# turns #}
{%- for m in messages if m.role != 'tool' -%}
  {{ '<|start|>' + m['role'] }}{{ m.content | trim }}{{ eos_token }}
{% else %}none{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %})";

constexpr auto statements = std::to_array<std::string_view>({
    turns,
    "{% macro f(a, b=2) %}{{ a * b }}{% if a > 1 %}{{ f(a - 1, **{'b': 3}) }}{% endif %}"
    "{% endmacro %}{{ f(3) }}",
    "{% set ns = namespace(n=0) %}{% for i in range(1, 9, 2) %}{% set ns.n = ns.n + i %}"
    "{% if loop.first %}{% continue %}{% elif i is divisibleby 7 %}{% break %}{% else %}"
    "{{ loop.cycle(1, 2) }}{{ loop.previtem }}{% endif %}{% endfor %}",
    "{% set a, b = 'xy' %}{% set c %}{{ a ~ b }}{% endset %}{{ c }}"
    "{% for k, v in messages[1] | dictsort %}{{ k }}{{ v }}{% endfor %}",
    "{% set big = s * 999 %}{% for i in range(9) %}{{ 'a'.strip(chars=big) }}"
    "{{ [big, big] | map('first') | map('trim', big) | join }}{% endfor %}",
});

constexpr auto expressions = std::to_array<std::string_view>({
    "(1 + 2 - 3 * 4 // 5 % 6) ** 2 / -1.5e3 if 1 < 2 <= 3 and not none or 4 not in [5] else 6",
    R"(s[1:-1:2] ~ s[-1] ~ messages[::-1][0].tool_calls.0 ~ '\n\u00e9\x41\101' "b")",
    "s.split('e', 1) + s.rsplit() + s.splitlines(true) + [s.find('e'), s.rfind(''), s.count('e')]",
    "s.replace('e', s, 1).lstrip('<').rstrip().title().upper().removeprefix('a').endswith(('a', "
    "s))",
    "'%s %d %r' % (s, 1, s) ~ '{} {0} {a}{{'.format(s, a=1) ~ '-'.join(s) ~ '%s' | format(s)",
    "messages | tojson(indent=2, sort_keys=true, ensure_ascii=true, separators=(',', ':'))",
    "messages | selectattr('role', 'equalto', 'user') | map(attribute='content', default=1) | list",
    "[3, 1.5, 2] | sort(reverse=true) | reject('odd') | unique | reverse | sum(start=1) | abs | "
    "int",
    "s | indent(2, true) | capitalize | title | replace('a', 'b') | lower | list | max | length",
    "x | default('7', true) | float | string | safe ~ {'a': (1,)} | items | last ~ [1].index(1)",
    "dict(messages[0], a=1).get('a') is sameas 1 ~ s is lower ~ messages[0].values() is iterable",
    "strftime_now('%Y %d %b') if tools is none else raise_exception('no')",
});

Inputs seeds() {
  const std::string start = "{% set s = messages[0].content %}";
  const std::string marked =
      "{% for m in messages %}{% generation %}{{ m }}{% endgeneration %}{% endfor %}";
  Inputs inputs{marked,
                next_part + R"({"chat_template": [
      {"name": "default", "template": ")" +
                    marked + R"("},
      {"name": "tool_use", "template": "{{ tools }}"}], "added_tokens_decoder": {},
      "eos_token": {"content": "<|end|>"}, "extra_special_tokens": {"a_token": "a"}})" +
                    next_part + R"([{"role": "user", "content": "a"}])",
                turns + next_part + usual_config + next_part + R"([{"role": "user", "content": "a"},
      {"role": "assistant", "content": "b"}, {"role": "tool", "content": [1.5, {"c": null}]}])"};
  for (const std::string_view statement : statements) {
    inputs.push_back(fmt::format("{}{}{}", start, statement, statement == turns ? "" : marked));
  }
  for (const std::string_view expression : expressions) {
    inputs.push_back(fmt::format("{}{{{{ {} }}}}", start, expression));
  }
  return inputs;
}

}  // namespace

const Target templates{"templates", run, seeds,
                       R"({{ }} {% %} -%} {%+ |min |count |select |rejectattr |d( .keys() .items()
                          .lower() .startswith( .removesuffix( .capitalize() loop.index loop.nextitem
                          loop.revindex loop.length is in even defined mapping sequence number
                          callable upper 9223372036854775807 99999 *9999 1e308 [:] \U0010ffff)"};

}  // namespace floret::fuzz
