"""Chats are written out as transformers' apply_chat_template writes them, or are refused."""

import json
import random
import subprocess

import pytest
from chat_templates import TEMPLATES
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns


CHATS = [
    chat("Hi"),
    chat("Hi", "Hello."),
    chat(" café 雪\n", "\u3000{{ no tag }}\x1c\n", "", system=" Rules\n"),
    chat("a", "<think>\nb\n</think>\n\nc", "d", "<think>\ne\n</think>\n\nf", system="Rules"),
]

SNIPPETS = [
    "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ true + 1 }} {{ 1 ~ 2 * 3 }}",
    "{{ 0 or 'a' }} {{ 1 and '' }} {{ not 1 == 2 }} {{ none }} {{ missing }} {{ 1 if false }}",
    "{{ 'a' < 'é' }} {{ 2 <= 2 }} {{ 1 >= 2 }} {{ 1 == true }} {{ 1 == '1' }} {{ [1] != [1] }}",
    "{{ 'a雪c'[1] }} {{ 'a雪c'[::-1] }} {{ 'abcde'[-9:9:2] }} {{ 'abc'[2:0:-1] }} {{ 'é'|length }}",
    "{{ [1][5] is defined }} {{ none.a is undefined }} {{ [[1, 2]].0[-1] }} {{ 'a' in missing }}",
    "{{ {'a': {'b': 1}}.a.b }} {{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }} {{ ([1] + [2,])|join }}",
    r"""{{ 'a\n\t\\\'' "\"\u96ea\xe9\U0001F642" }} {{ '}} %}' }} { {{ '{' }}{""",
    "{{ 'a,b,,c'.split(',', 2)|join('|') }} {{ 'aaa'.replace('a', 'b', 2)|replace('b', '') }}",
    "{{ 'xéaéx'.strip('éx') }} {{ ' a '.lstrip() }} {{ 'aB'|upper }} {{ 'aB'.capitalize() }}",
    "{{ x|default('d') }} {{ ''|default('d', true) }} {{ {'a': 1}.get('b') }} {{ 3|string|first }}",
    "{{ [0, 1, 2]|select|join }} {{ messages|rejectattr('role', 'in', ['user'])|list|length }}",
    "{{ 1 is eq 1 }} {{ true is number }} {{ true is integer }} {{ 1 is true }}{{ x is sequence }}",
    "{% set a = 1 %}{% for i in range(3) %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}",
    "{% for i in range(9, 0, -2) if i != 7 %}{{ loop.previtem }}{{ loop.revindex }}{% endfor %}",
    "{% for c in 'abc' %}{% if c == 'a' %}{% continue %}{% endif %}{{ c }}{% break %}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for k, v in {'b': 1, 'a': 2}.items() %}{{ k }}{{ v }}{{ loop.length }}{% endfor %}",
    "{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}{{ pad_token is defined }}",
    r"""{{ messages|tojson }} {{ '<é>&\'"\\/\n\x01\x7f'|tojson }} {{ [none, true, -1]|tojson }}""",
    r"{{ '雪\U0001F642\x7f\x08'|tojson(ensure_ascii=true) }} {{ 'é'|tojson(true) }}",
    *(
        "{{ {'b': [1, [], {}], 'é': {'z': 1, 'a': 2}, 'a': ''}|tojson(" + options + ") }}"
        for options in (
            "indent=4",
            "indent=0, sort_keys=true",
            "indent='\t', separators=(' ;', '=')",
            "false, none, [',', ':'], true",
        )
    ),
    "{{ 1.5 + 1 }} {{ 7 / 2 }} {{ 2 ** 3 }} {{ 1e3 }} {{ -2.5e-7 }} {{ 1 < 2 < 2 }} {{ 1 < 1.5 }}",
    "{{ 'ab' * 2 }} {{ 2 * [0] }} {{ (1,) + (2,) }} {{ () }} {{ (1,) == [1] }} {{ 1, 'a' }}",
    "{{ '%s=%d%% %r' % ('a', 1, 'b') }} {{ '{} {{{n}}}'.format(1, n=2) }} {{ '%s'|format(1) }}",
    r"""{{ ["it's", 'a"b\'', '\\\n\x7f\xa0é\u200b\U000e0001', none, true, 2.0, {1: (2,)}] }}""",
    "{{ '<' + '&'|safe }} {{ ('<'|safe|trim) + '\"' }} {{ '<' ~ '&'|safe }} {{ '<a>'|e|e }}",
    "{{ {'items': 1}.items == 1 }} {{ {'items': 1}['items'] }} {{ {}['items'] is defined }}",
    "{{ dict({'a': 1, 'b': 2}, a=3, **{'c': 4}) }} {{ {'a': 1, 'a': 2, 3: 4}|tojson }}",
    "{{ {'b': 1, 'A': 2, 'c': 0}|dictsort }} {{ {'b': 1, 'a': 2}|dictsort(by='value')|first }}",
    "{{ ['b', 'A', 'a']|sort }} {{ ['a', 'A']|unique|list }} {{ [1, 3]|max }} {{ [1, 3]|sum }}",
    "{{ messages|sort(attribute='role', reverse=true)|map(attribute='role')|map('upper')|list }}",
    "{{ [{'a': {'b': 1}}, {'a': {}}]|map(attribute='a.b', default=0)|reverse|join(d='-') }}",
    "{{ 1 if []|select }} {{ none|select|list }} {{ x|items|list }} {{ [2, 3]|select('odd')|min }}",
    "{{ '2.7'|int }} {{ 'a'|int(5) }} {{ ' 2'|float }} {{ -2|abs }} {{ 0 is sameas false }}",
    "{{ 'a\n\nb\r\nc'|indent(2) }} {{ 'a\nb'|indent('>', true) }} {{ 'a\nb\n'.splitlines() }}",
    "{{ ' a  b c '.split() }} {{ ' a  b c '.split(none, 1) }} {{ 'aébéc'.rsplit('é', 1) }}",
    "{{ 'éß'|upper }} {{ 'É'.lower() }} {{ 'a-b_c d'|title }} {{ 'a-b_c'.title() }}",
    "{{ 'éab'.find('b') }} {{ 'ab'.startswith(('x', 'a')) }} {{ '-'.join({'a': 1}.keys()) }}",
    "{% set a, b = 1, 2 %}{% set c | upper %}x{{ a }}{% endset %}{{ c }}{{ b }}",
    "{% filter trim | upper %} a {% endfilter %} {% raw %}\n{{ a }} {%- endraw %}\n!",
    "{% for (a, b) in [(1, 2), (3, 4)] %}{{ loop.cycle(a, b) }}{% endfor %}",
    "{% macro f(a, b=a ~ '!') %}{{ a }}{{ b }}{{ c }}{% endmacro %}{% set c = 1 %}{{ f(b=2) }}"
    "{% for c in 'x' %}{{ f(c)|length }}{% endfor %}",
    "{% macro f(n, s) %}{% set s.sum = s.sum + n %}{{ f(n - 1, s) if n }}{{ n }}{% endmacro %}"
    "{% set s = namespace(sum=0) %}{{ f(20, s) }} {{ s.sum }} {{ n is defined }}",
    "a\r\n  {% if true %}\r\nb\r{% endif %}\n\n",
]

REFUSALS = {
    "\n{% include 'a' %}": "line 2: the tag 'include' is not supported",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "macros nest more than 500 levels",
    "{% macro f(n, s) %}{{ f(n - 1, s) ~ f(n - 1, s) if n }}{% endmacro %}"
    "{{ f(60, 'a' * 99999) }}": "steps",
    "{% macro f(a) %}{% endmacro %}{{ f(b=1) }}": "the macro 'f' with 'b='",
    "{% macro f() %}{% endmacro %}{{ [f] }}": "a function inside another value",
    "{% for a in b %}{% macro f() %}{% break %}": "outside a loop",
    "{{ 'a' * 99999999999 }}": "more than 64 MiB",
    "{{ [].append(1) }}": "the list method 'append' is not supported",
    "\n\n{{ messages|pprint }}": "line 3: the filter 'pprint' is not supported",
    "{{ missing|tojson }}": "tojson cannot write the undefined 'missing'",
    "{{ 1|tojson(default=2) }}": "the filter 'tojson' with 'default='",
    "{{ 'a'.zfill(2) }}": "the string method 'zfill' is not supported",
    "{{ 'a'.find('a', 1) }}": "the string method 'find' with this number of arguments",
    "{{ 'a'.replace('a') }}": "'replace' has too few arguments",
    "{{ 1 is escaped }}": "the test 'escaped'",
    "{{ lipsum() }}": "the function 'lipsum'",
    "{{ messages|select }}": "printing a generator",
    "{{ '%5s' % 1 }}": 'the format "5"',
    "{{ 1 % 0 }}": "divides by zero",
    "{{ 65536 * 65536 * 65536 * 65536 }}": "such large integers",
    "{{ 'a' + pad_token }}": "not the undefined 'pad_token'",
    "{{ raise_exception('No system role') }}": "it objects: No system role",
    "{% if true %}{% endfor %}": "expected 'endif', not 'endfor'",
    "{% for a in b %}": "expected 'endfor' before the end",
    "{% endif %}": "'endif' closes nothing",
    "{% break %}": "outside a loop",
    "{{ 'a }}": "a string is never closed",
    "{{ a": "'{{' is never closed",
    "{# a": "a comment is never closed",
    "{% set n = namespace() %}{% set n.a = [n] %}": "a namespace inside another value",
    "{{ " + "(" * 9999 + "}}": "nests more than 100 levels",
    "{{ 1" + "+1" * 9999 + " }}": "nests more than 100 levels",
    "{% if 1 %}" * 9999: "nests more than 100 levels",
    "{% for i in range(999999) %}{% for j in range(999999) %}{% endfor %}{% endfor %}": "steps",
    "{% for i in range(999) %}" + "a" * 99999 + "{% endfor %}": "more than 64 MiB",
    **{
        "{% set n = namespace(a='a') %}{% for i in range(999) %}"
        f"{{% set n.a = {growth} %}}{{% endfor %}}": message
        for growth, message in {
            "n.a + n.a": "more than 64 MiB",
            "[n.a, n.a]": "more than 64 MiB",
            "[n.a]": "nests more than 100 levels",
        }.items()
    },
}


def render(requests):
    lines = "".join(
        json.dumps({"model": str(model), "messages": messages, "add_generation_prompt": prompt})
        + "\n"
        for model, messages, prompt in requests
    )
    output = subprocess.check_output(["render_chats"], input=lines.encode())
    return [json.loads(line) for line in output.splitlines()]


def save(folder, template):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()),
        bos_token="<s>",
        eos_token="<|end|>",
        chat_template=template,
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def assert_same_as_transformers(folder, template, chats):
    tokenizer = save(folder, template)
    requests = [(folder, messages, prompt) for messages in chats for prompt in (False, True)]
    assert render(requests) == [
        {"text": tokenizer.apply_chat_template(m, tokenize=False, add_generation_prompt=prompt)}
        for _, m, prompt in requests
    ], template


@pytest.mark.parametrize("family", TEMPLATES)
def test_chats_equal_those_of_transformers(tmp_path, family):
    assert_same_as_transformers(tmp_path, TEMPLATES[family], CHATS)


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_jinja_means_what_it_does_in_python(tmp_path, snippet):
    assert_same_as_transformers(tmp_path, snippet, CHATS[1:2])


def test_white_space_is_trimmed_as_in_jinja(tmp_path):
    pieces = ["a", " ", "\t", "\n", "\n  ", "\u00a0", "{{ 1 }}", "{{- 2 -}}", "{##}"]
    for before in ("", "-", "+"):
        for after in ("", "-", "+"):
            pieces += [f"{{%{before} set a = 1 {after}%}}", f"{{#{before} a {after}#}}"]
    generator = random.Random(0)
    for _ in range(10):
        template = "".join(generator.choices(pieces, [4] * 9 + [1] * 18, k=300))
        assert_same_as_transformers(tmp_path, template, CHATS[:1])


@pytest.mark.parametrize("template", REFUSALS, ids=REFUSALS.values())
def test_what_cannot_be_rendered_is_refused_by_name(tmp_path, template):
    (tmp_path / "chat_template.jinja").write_text(template, encoding="utf-8")
    [answer] = render([(tmp_path, CHATS[0], False)])
    assert REFUSALS[template] in answer["error"]
    assert str(tmp_path / "chat_template.jinja") in answer["error"]


def test_older_folders_keep_the_template_and_its_tokens_elsewhere(tmp_path):
    template = "{{ bos_token }}{{ eos_token }}"
    listed = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": template}]
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": "b"}))
    for entry in (template, listed):
        config = {"chat_template": entry, "bos_token": {"content": "a"}, "eos_token": None}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        assert render([(tmp_path, CHATS[0], False)]) == [{"text": "ab"}]
