"""Chat templates written for the tests, each with the habits of one family of models."""

TEMPLATES = {
    # SmolLM2 and Qwen2.5: a default system message, and a branch for tools that is never taken.
    "chatml": r"""
{%- if tools %}
    {%- for tool in tools %}{{- "\n" }}{{- tool | tojson(indent=4) }}{%- endfor %}
{%- endif %}
{%- for m in messages %}
    {%- if loop.first and messages[0]['role'] != 'system' %}{{ '<s>system
Be brief.<|end|>
' }}{% endif %}
    {%- if (m.role == "user") or (m.role != "user" and not m.tool_calls) %}
        {{- '<s>' + m['role'] + '\n' + m['content'] + '<|end|>' + '\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<s>assistant\n' }}
{%- endif %}
""",
    # Qwen3: only replies after the last question keep their reasoning.
    "reasoning": r"""
{%- set ns = namespace(seeking=true, question=messages|length - 1) %}
{%- for m in messages[::-1] %}
    {%- if ns.seeking and m.role == "user" and m.content is string
           and not(m.content.startswith('<tool>') and m.content.endswith('</tool>')) %}
        {%- set ns.seeking = false %}
        {%- set ns.question = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for m in messages %}
    {%- set said = m.content %}
    {%- set thought = '' %}
    {%- if m.reasoning is defined and m.reasoning is not none %}
        {%- set thought = m.reasoning %}
    {%- elif m.role == "assistant" and '</think>' in said %}
        {%- set thought = said.split('</think>')[0].rstrip('\n').split('<think>')[-1] %}
        {%- set said = (said.split('</think>')|last).lstrip('\n') %}
    {%- endif %}
    {{- '<s>' + m.role + '\n' }}
    {%- if loop.index0 > ns.question and (loop.last or (not loop.last and thought)) %}
        {{- '<think>\n' + thought.strip('\n') + '\n</think>\n\n' }}
    {%- endif %}
    {{- said + '<|end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<s>assistant\n' }}
    {%- if enable_thinking is defined and enable_thinking is false %}plain{% endif %}
{%- endif %}
""",
    # Llama 3: a BOS, the date, and trimmed messages.
    "headers": r"""{{- bos_token }}
{%- if not today is defined %}
    {%- if strftime_now is defined %}
        {%- set today = strftime_now("%Y") %}
    {%- endif %}
{%- endif %}
{#- The system message goes first. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set rules = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- else %}
    {%- set rules = "" %}
{%- endif %}
{%- if builtin is defined or tools is not none %}
    {{- builtin | reject('equalto', 'code') | join(", ") + '{"name": {"a": 1}}' }}
{%- endif %}
{{- "[system]\n\nYear: " + today + "\n\n" + rules + "<|end|>" }}
{%- for m in messages %}
    {%- if not (m.role == 'tool' or 'tool_calls' in m) %}
        {{- '[' + m['role'] + ']\n\n'+ m['content'] | trim + '<|end|>' }}
    {%- elif m.content is mapping or m.content is iterable %}
        {%- for name, value in m.arguments | items %}{{ name }}{% endfor %}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '[assistant]\n\n' }}
{%- endif %}
""",
    # Mistral: roles must alternate, and the system message joins the last question.
    "instructions": r"""
{%- set rest = messages[1:] if messages[0]["role"] == "system" else messages %}
{%- set questions = rest | selectattr("role", "equalto", "user") | list %}
{%- for m in rest if m.role not in ("tool", "tool_results") %}
    {%- if (m["role"] == "user") != (loop.index0 % 2 == 0) %}
        {{- raise_exception("Roles must alternate") }}
    {%- endif %}
{%- endfor %}
{{- bos_token }}
{%- for m in rest %}
    {%- if m["role"] == "assistant" %}
        {{- " " + m["content"]|trim + eos_token}}
    {%- elif loop.last and m == questions[-1] and rest != messages %}
        {{- "[INST] " + messages[0].content + "\n\n" + m["content"] + "[/INST]" }}
    {%- else %}
        {{- "[INST] " + m["content"] + "[/INST]" }}
    {%- endif %}
{%- endfor %}
""",
    # Gemma: roles are renamed, and tags eat the white space on both sides.
    "turns": """{{ bos_token }}
{%- for m in messages -%}
    {%- set role = "model" if m['role'] == 'assistant' else m['role'] -%}
    {{ '<turn>' + role + '\n' + ("Hello. " if loop.first else "") }}
    {%- if m['content'] is string -%}
        {{ m['content'] | trim }}
    {%- else -%}
        {{ m['content'][0]['text'] }}
    {%- endif -%}
    {{ '<|end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{'<turn>model\n'}}
{%- endif -%}
""",
    # Zephyr and TinyLlama: the line ends come from trim_blocks.
    "lines": """{% for m in messages %}
  {% if m['role'] == 'user' %}
{{ '<|user|>\n' + m['content'] + eos_token }}
  {% else %}
{{ '<|' ~ m.role ~ '|>\n'  + m['content'] + eos_token }}
  {% endif %}
{% if loop.last and add_generation_prompt %}
{{ '<|assistant|>' }}
{% endif %}
{% endfor %}""",
    # Phi-3: a finished chat gets one more token.
    "closed": (
        "{% for m in messages %}{{'<|' + m['role'] + '|>\n' + m['content'] + '<|end|>\n'}}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\n' }}"
        "{% else %}{{ bos_token }}{% endif %}"
    ),
}

# Each prints tools and calls of them in its own way.
TOOL_TEMPLATES = {
    # Qwen and Hermes: JSON in tags, after any text.
    "tags": r"""
{%- for tool in tools or [] %}{{ tool | tojson(indent=1) }}{{ '\n' }}{% endfor %}
{%- for m in messages %}
    {{- '<s>' + m.role + '\n' + m.content }}
    {%- for call in m.tool_calls %}
        {{- '<call>' + call.function.name + call.function.arguments | tojson + '</call>' }}
    {%- endfor %}
    {{- '<|end|>\n' }}
{%- endfor %}
{{- '<s>assistant\n' if add_generation_prompt }}""",
    # Mistral: the tools move to the last question, so no earlier prompt starts the text.
    "moving": r"""
{%- set last = (messages | selectattr('role', 'eq', 'user') | list)[-1] %}
{%- for m in messages %}
    {%- if m.role == 'user' %}
        {{- tools | string if m == last }}[Q]{{ m.content }}[/Q]
    {%- elif m.tool_calls is defined %}
        {{- '<s>' ~ m.tool_calls | map(attribute='function') | list | tojson ~ eos_token }}
    {%- elif m.role == 'tool' %}[R {{ m.tool_call_id }}]{{ m.content }}[/R]
    {%- else %}{{ m.content + eos_token }}
    {%- endif %}
{%- endfor %}""",
    # gpt-oss and Gemma 4: macros spell the schema, a call has its own end, and a result its name.
    "macros": r"""
{%- macro spell(value) %}
    {%- if value is mapping %}(
        {%- for key, each in value | dictsort %}{{ key }}:{{ spell(each) }};{% endfor %})
    {%- else %}{{ value }}{% endif %}
{%- endmacro %}
{%- for tool in tools or [] %}{{ spell(tool.function) }}{% endfor %}
{%- set called = namespace() %}
{%- for m in messages %}
    {%- if m.tool_calls %}
        {%- set called.name = m.tool_calls[0].function.name %}
        {{- '|assistant to ' + called.name + spell(m.tool_calls[0].function.arguments) + '<s>' }}
    {%- else %}
        {{- '|' + (called.name if m.role == 'tool' else m.role) + ':' + m.content + '<|end|>' }}
    {%- endif %}
{%- endfor %}
{{- '|assistant' if add_generation_prompt }}""",
    # DeepSeek: calls are printed only beside a null content, and their arguments must be text.
    "strings": r"""
{%- for m in messages %}
    {%- if m.content is none %}
        {%- for call in m.tool_calls %}
            {{- 'assistant:' + call.function.name + call.function.arguments + eos_token }}
        {%- endfor %}
    {%- else %}{{ m.role + ':' + m.content + eos_token }}{% endif %}
{%- endfor %}
{{- 'assistant:' if add_generation_prompt }}""",
}
