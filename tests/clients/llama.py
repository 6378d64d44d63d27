"""Asks llama.cpp in each of its APIs, plain and streamed. tests/llama.sh runs it under `cycles run`."""

import os

import anthropic
import openai

for variable in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"]:
    assert os.environ[variable].startswith("http://127.0.0.1:"), variable

messages = [{"role": "user", "content": "Name a river."}]
with_openai, with_anthropic = openai.OpenAI(), anthropic.Anthropic()
for create, request in [
    (with_openai.chat.completions.create, {"messages": messages, "max_tokens": 30}),
    (with_openai.responses.create, {"input": messages, "max_output_tokens": 30}),
    (with_anthropic.messages.create, {"messages": messages, "max_tokens": 30}),
]:
    print(create(model="gpt-4o", **request))
    for event in create(model="gpt-4o", stream=True, **request):
        print(event)
