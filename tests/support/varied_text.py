"""Seeded strings that mix everything a tokenizer treats differently."""

import functools
import random
import string
import unicodedata

# Floret's libraries and those inside `tokenizers` know different versions of Unicode.
# They all know this one; docs/tokenizer.md lists where they part.
OLD_UNICODE = unicodedata.ucd_3_2_0

PROSE = [
    "The quick brown fox jumps over the lazy dog, and then it rests.",
    "I'm sure they'll say we've won; he'd agree, wouldn't he? You're right, it's so.",
    "I'M SURE THEY'LL SAY WE'VE WON: IT'S 'Re 'lL \u2019s '\u017f",
    "Où est passé l'été ? Straße, Ångström, İstanbul, ǅungla, ¿qué tal?",
    "Съешь же ещё этих мягких булок ΟΔΥΣΣΕΥΣ ψυχή",
    "今天天气很好。 我们去公园、好吗\uff0c こんにちは、世界 カタカナ ｶﾞｷﾞ 안녕하세요 세계",
    "مرحبا بالعالم، كيف الحال\u06d4 שָׁלוֹם עולם",
    "नमस्ते दुनिया। क्षत्रिय தமிழ் สวัสดีครับ Tiếng Việt",
    "def f(x): return {'a': x[0] ** 2} # TODO(me) a|b (c) [d] $e^f ~g `h`",
    "for (int i=0;i<n;++i) { p->next=&q; } https://example.org/a_b?c=1&d=%20 <0x41>",
    "3.14159 1,000,000 2024-02-29 0xDEADBEEF 1e-9 12345678901234 ٣٤٥ ४२ ½ x² Ⅷ ①",
]
WORDS = [word for sentence in PROSE for word in sentence.split()]
SPACES = [" "] * 6 + ["\n", "\r\n", *"\t\r\v\f\x1c\x85\xa0\u1680\u2003\u2028\u2029\u202f\u3000▁"]
EMOJI = ["😀", "👍🏽", "👨\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "1\ufe0f\u20e3", "🫠", "🦀"]
CONTROLS = [*map(chr, range(32)), *"\x00\x7f\x9f\xad\u180e\u200b\u200c\u202e\ufeff\ufffd\U0010ffff"]
MARKS = "\u0300\u0301\u0308\u0323\u0327\u0344\u0345\u05b4\u093c\u3099"
BASES = "aeoCs가ᄀか\u212b\u0958ﬁ"
JAMO = "\u1100\u1161\u11a7\u11a8"


@functools.cache
def assigned_characters() -> list[str]:
    characters = map(chr, range(0x20000))
    kinds = ((c, OLD_UNICODE.category(c)) for c in characters)
    return [c for c, kind in kinds if kind == unicodedata.category(c) not in ("Cn", "Cs", "Co")]


def some(rng: random.Random, choices, most: int) -> str:
    return "".join(rng.choices(choices, k=rng.randint(1, most)))


def one_script(rng: random.Random) -> str:
    characters = assigned_characters()
    # Most code points are ideographs, so most draws stay below those.
    start = rng.randrange(9000 if rng.random() < 0.8 else len(characters))
    return some(rng, characters[start : start + 60], 6)


def phrase(rng: random.Random) -> str:
    start = rng.randrange(len(WORDS))
    return " ".join(WORDS[start : start + rng.randint(1, 5)])


def varied_strings(count: int, seed: int, added_tokens: tuple[str, ...] = ()) -> list[str]:
    rng = random.Random(seed)
    added = added_tokens or ("<none>",)
    makers = [
        lambda: phrase(rng),
        lambda: " " + phrase(rng),
        lambda: one_script(rng),
        lambda: some(rng, SPACES, 4),
        lambda: rng.choice(SPACES) * rng.randint(1, 9),
        lambda: some(rng, string.digits, 9),
        lambda: some(rng, string.punctuation + "…。", 4),
        lambda: some(rng, EMOJI, 2),
        lambda: some(rng, CONTROLS, 2),
        lambda: rng.choice(BASES) + some(rng, MARKS if rng.random() < 0.8 else JAMO, 3),
        lambda: rng.choice(added),
        lambda: rng.choice(added)[: rng.randint(1, 12)],
    ]
    strings = dict.fromkeys(["", " ", "\0", *added, *PROSE])
    while len(strings) < count:
        strings["".join(make() for make in rng.choices(makers, k=rng.randint(1, 8)))] = None
    return list(strings)
