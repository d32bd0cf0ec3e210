"""The language's corners against jinja2 as transformers sets it up, and Floret's limits."""

import itertools
import re

import jinja2
import pytest
from chat_probe import Refused, ask, reference, with_template
from conversations import QUESTION

VARIABLES = {
    "s": " Élan, vital\u3000",
    "odd": "a'\"\\\n\t\x00\x1f\x7f\xa0é\u200b😀",
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": None, "items": [1.0]},
    "rows": [{"k": "b", "v": {"n": 1}}, {"k": "A", "v": {"n": 0}}, {"k": "a"}],
}

EXPRESSIONS = r"""
1 + 2 * 3 ** 2 ** 2, -2 ** 2, 2 ** -1, 7 / 2, -7 // 2, -7 % 3, 7.5 % -2, 7.5 // 2, true + 1
1.0, 1e16, 1e15, 1e-5, 0.0001, 0.1 + 0.2, -0.0, 1_000, 1 == 1.0, true == 1
1 < 2 < 3, 1 < 3 < 2, [1, 2] < [1, 3], 'a' >= 'B', (1,) == [1], d == dict(d), not 1 in xs
0 or '' or none, 1 and [], 1 if 0, 1 if 0 else 2 if 1 else 3, 'a' ~ 1 ~ none ~ nil, 'a' 'b'
(), (1,), [1, ], {'a': {1: 2}, 'a': 3}, xs + xs, xs * 2, '-' * 3, '-' * -1, [odd, "'", s]
'\x41\u00e9\101\q\'', "}} %}"
nil is defined, nil is none, nil == none, nil == nil, nil | length, nil | list, 1 in nil
nil is iterable, nil is sequence, none is iterable, d is sequence, s is iterable, 1 is sequence
true is number, true is integer, 1 is true, 1.0 is float, d is mapping, 4 is not odd
9 is divisibleby 3, 1 is in xs, 1 is eq(1), none is sameas none, 'a' is lower, '1' is upper
d.A, d.zz, d['items'], d.items is callable, none.x, xs[9], xs[-1], xs.0, s[1], s[-1], s[99]
s[1:3], s[::-1], s[-3:], s[5:1:-2], xs[:-1], xs[::9], xs[-9:9], xs[2:1], xs[::-1], [][::-1]
s.strip(), s.lstrip(' É'), s.rstrip(), s.split(), s.split(',', 1), s.split(none, 1), ''.split()
'a,,b'.rsplit(',', 1), ' a b c '.rsplit(none, 1), 'a\r\nb\n\nc'.splitlines(), ''.split(',')
s.upper(), s.lower(), "it's a-b".title(), "it's a-b" | title, 'éA'.capitalize(), 'ß' | upper
s.startswith((' ', 'x')), s.endswith('l'), s.find('l'), s.rfind('l'), s.find('z'), s.count('l')
s.replace('l', 'LL', 1), 'éa'.replace('', '.'), 11 | replace(1, 2), s.removeprefix(' É')
'-'.join(d), '{} {{}} {}'.format(1, s), '{a}{0}'.format(2, a=1), '%s %d%%' % (s, 2)
d.get('zz'), d.get('A', 1), d.keys() | list, d.values() | list, d.items() | list, xs.index(2)
nil | default('x'), none | d('x'), '' | default('x', true), s | length, none | trim, 1 | string
'3' | int, '3.9' | int, 'x' | int(7), -2.5 | int, ' 1e2 ' | float, none | float, -3 | abs
xs | first, s | last, [] | first, xs | reverse | list, s | reverse, xs | sum, xs | max, [] | min
xs | sort(reverse=true), rows | sort(attribute='k'), d | dictsort, d | items | list
rows | map(attribute='k') | unique | join('/'), rows | join(attribute='k'), xs | join(1)
rows | selectattr('v') | map(attribute='v.n') | list, rows | map(attribute='v', default=0) | list
rows | rejectattr('k', 'in', ['a']) | list, xs | select('>', 1) | list, xs | reject('odd') | list
'true' if [] | select else 'false', none | selectattr('a') | list, xs | map('string') | list
'a\n\nb\n' | indent, 'a\n\nb' | indent('>', true, true), '%s!' | format(1), ('a' | safe) ~ 1
odd | tojson, odd | tojson(ensure_ascii=true), d | tojson(sort_keys=true), {1: (2,)} | tojson
[rows, [], {}] | tojson(indent=2), d | tojson(separators=(',', ':')), xs | tojson(indent=0)
range(3) | list, range(5, 0, -2) | list, dict(d, b=2, **{'c': 3}), namespace(d, c=1).b
strftime_now('%Y') | length, documents, tools, bos_token, pad_token is defined
""".strip().splitlines()

STATEMENTS = [
    "{% for x in xs %}{{ loop.index, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for x in xs %}{{ loop.previtem }}-{{ loop.nextitem }}{{ loop.cycle(1, 2) }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length }}{{ x }}{% else %}no{% endfor %}{{ x }}",
    "{% for x in nil %}{% else %}no{% endfor %}{% for c in s %}{{ c }}.{% endfor %}",
    "{% for x in xs %}{% if x == 3 %}{% continue %}{% endif %}{{ x }}{% break %}{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}no{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{% for z in xs %}{% endfor %}{{ c, loop.last }}{% endfor %}",
    "{% set n = 0 %}{% for x in xs %}{{ n }}{% set n = n + x %}{{ n }}{% endfor %}{{ n }}",
    "{% set ns = namespace(n=0) %}{% for x in xs %}{% set ns.n = ns.n + x %}{% endfor %}{{ ns.n }}",
    "{% if 0 %}a{% elif nil %}b{% else %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}",
    "{% set t | trim | upper %} a{% set u = 1 %} {% endset %}{{ t }}{{ u }}",
    "{% filter replace('a', 'b') | upper %}a{{ 1 }}{% endfilter %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=2) }}",
    "{% macro m(n) %}{{ n }}{{ g }}{{ m(n - 1) if n }}{% endmacro %}{% set g = '.' %}{{ m(3) }}",
    "{% macro m(a) %}{{ a }}{{ x }}{% endmacro %}{% for x in xs %}{{ m() }}{% endfor %}.",
    "{% generation %}a{% set u = 1 %}{% endgeneration %}{{ u }}",
    "  {% if 1 %}\n  {% if 1 %}\r\n{ a }\r\u3000{# }} #}\n{% endif %} {% endif %}\n\n\n",
]

FAILURES = ["nil.a", "nil + 1", "'a' + 1", "'a' + none", "1 / 0", "1 < 'a'", "none | length"]
FAILURES += ["xs.append(1)", "nil()", "nil | tojson", "1 in s", "xs | select | length"]
FAILURES += ["s.split('')", "xs[::0]", "1 +", "'a", "range(100001)", "raise_exception('no')"]


@pytest.fixture
def render(tmp_path):
    return lambda source, **more: ask(with_template(tmp_path, source), [QUESTION], **more)


@pytest.mark.parametrize("source", [f"{{{{ {each} }}}}" for each in EXPRESSIONS] + STATEMENTS)
def test_it_renders_as_jinja2_does(source, render):
    assert render(source, **VARIABLES) == reference(source, [QUESTION], **VARIABLES)


def test_white_space_is_controlled_as_by_jinja2(render):
    spaces, signs = ["", " ", "\n", "\n \t", "a ", " \n\n"], ["", "-", "+"]
    tags = ["{%@ set a = 1 $%}", "{#@ c $#}", "{{@ 1 $}}"]
    tags = [t.replace("@", a).replace("$", b) for t in tags for a in signs for b in signs]
    tags = [tag for tag in tags if "+}}" not in tag]
    source = "".join(map("".join, itertools.product(spaces, tags, spaces)))
    assert render(source) == reference(source, [QUESTION])


@pytest.mark.parametrize("expression", FAILURES)
def test_what_jinja2_refuses_is_refused_with_its_line(expression, render):
    source = f"a\n{{# b\n#}}{{{{ {expression} }}}}"
    errors = (jinja2.TemplateError, TypeError, ValueError, ArithmeticError)
    with pytest.raises(errors):
        reference(source, [QUESTION], **VARIABLES)
    with pytest.raises(Refused, match="line 3: "):
        render(source, **VARIABLES)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% include 'a' %}", "include"),
        ("{% call m() %}{% endcall %}", "call"),
        ("{% raw %}{{ ' {% endraw %}", "raw"),
        ("{% for x in [] recursive %}{% endfor %}", "recursive"),
        ("{{ 'a' | wordwrap }}", "wordwrap"),
        ("{{ ['a'] | map('wordwrap') | list }}", "wordwrap"),
        ("{{ 'a' is escaped }}", "escaped"),
        ("{{ 'a'.zfill(2) }}", "zfill"),
        ("{{ '{:>4}'.format(1) }}", "{:>4}"),
        ("{{ range(*[1]) }}", "*"),
        ("{{ joiner() }}", "joiner"),
    ],
)
def test_an_unsupported_construct_is_named(source, name, render):
    with pytest.raises(Refused, match=f"line 2: .*'{re.escape(name)}'.* not supported"):
        render("\n" + source)


def again(statement, start):
    loop = f"{{% for _ in range(100000) %}}{statement}{{% endfor %}}"
    return f"{{% set ns = namespace(x={start}) %}}{loop}"


LIMITS = {
    "steps": (again("{% for _ in ns.x %}{% endfor %}", "range(100000)"), "steps"),
    "work": (again("{{ 'b' in ns.x }}", "'a' * 1000000"), "steps"),
    "work on an argument": (again("{{ '' | replace('b', [ns.x]) }}", "'a' * 1000000"), "steps"),
    "output": (again("{{ ns.x }}", "'a' * 1000"), "a text grows"),
    "a string": (again("{% set ns.x = ns.x ~ ns.x %}", "'a'"), "a text grows"),
    "repetition": ("{{ 'a' * 2 ** 62 }}", "a text grows"),
    "a list": ("{{ [1] * 2 ** 62 }}", "a value grows"),
    "shared parts": (again("{% set ns.x = [ns.x, ns.x] %}", "1"), "a value grows"),
    "a deep value": (again("{% set ns.x = [ns.x] %}", "1"), "nests"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses"),
    "an integer": ("{{ 2 ** 64 }}", "64 bits"),
    "brackets": ("{{" + "(" * 100_000 + "}}", "nests"),
    "signs": ("{{ " + "- " * 100_000 + "}}", "nests"),
    "negations": ("{{ " + "not " * 100_000 + "}}", "nests"),
    "targets": ("{% set " + "(" * 100_000 + "%}", "nests"),
    "tags": ("{% if 1 %}" * 10_000, "nests"),
    "a chain": ("{{ 1" + "+1" * 100_000 + " }}", "chain"),
    "the source": ("a" * 2**21, "longer than"),
}


@pytest.mark.parametrize(("source", "cause"), LIMITS.values(), ids=LIMITS.keys())
def test_there_is_a_limit_on(source, cause, render):
    with pytest.raises(Refused, match=cause):
        render(source)


def making_namespaces(count):
    one = "{% set a = namespace() %}"
    return f"{{% for _ in range({count - 1}) %}}{one}{{% endfor %}}{one}"


SIZES = {
    "the source": (2**20, lambda size: "{#" + "a" * (size - 6) + "#}"),
    "a range": (100_000, lambda size: f"{{% set a = range({size}) %}}"),
    "namespaces": (100_000, making_namespaces),
    "a string": (2**24, lambda size: f"{{% set a = 'a' * {size} %}}"),
    "pieces": (2**20, lambda size: f"{{% set a = (',' * {size - 1}).split(',') %}}"),
}


@pytest.mark.parametrize(("limit", "source_of"), SIZES.values(), ids=SIZES.keys())
def test_a_limit_admits_its_size_and_names_it_to_one_more(limit, source_of, render):
    assert render(source_of(limit) + "ok") == "ok"
    with pytest.raises(Refused, match=str(limit)):
        render(source_of(limit + 1) + "ok")


def test_a_conversation_has_up_to_100_000_values(render):
    around = 6  # The list of messages, one of them with its two fields, the tools, and `xs`.
    assert render("ok", xs=[0] * (100_000 - around)) == "ok"
    with pytest.raises(Refused, match="more than 100000 values"):
        render("ok", xs=[0] * (100_001 - around))
