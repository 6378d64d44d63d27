"""Asks with a provider's own SDK until it is refused: sdks.py SDK plain|streamed.

Each SDK finds its base URL and its key in the environment, as in any program.
"""

import os
import sys

MESSAGES = [{"role": "user", "content": "Hello"}]


def with_openai(streamed):
    import openai

    client = openai.OpenAI()

    def ask():
        reply = client.chat.completions.create(model="stub", messages=MESSAGES, stream=streamed)
        if not streamed:
            return reply.choices[0].message.content
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)

    return ask, openai.BadRequestError, lambda error: error.body["message"]


def with_anthropic(streamed):
    import anthropic

    client = anthropic.Anthropic()
    request = {"model": "stub", "max_tokens": 1000, "messages": MESSAGES}

    def ask():
        if not streamed:
            return client.messages.create(**request).content[0].text
        with client.messages.stream(**request) as stream:
            return "".join(stream.text_stream)

    return ask, anthropic.APIStatusError, lambda error: error.body["error"]["message"]


def with_google(streamed):
    from google import genai

    client = genai.Client()
    request = {"model": "stub", "contents": "Hello"}

    def ask():
        if not streamed:
            return client.models.generate_content(**request).text
        return "".join(chunk.text for chunk in client.models.generate_content_stream(**request))

    return ask, genai.errors.ClientError, lambda error: error.message


for variable in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"]:
    assert os.environ[variable].startswith("http://127.0.0.1:"), variable

sdk, form = sys.argv[1:]
sdks = {"openai": with_openai, "anthropic": with_anthropic, "google": with_google}
ask, refusal, message_of = sdks[sdk](form == "streamed")
try:
    for _ in range(10):
        print(ask())
except refusal as error:
    assert message_of(error)[:40] in str(error)
    print("refused:", message_of(error))
