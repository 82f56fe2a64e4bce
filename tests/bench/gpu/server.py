"""A client of llama-server."""

import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from ..shell import BenchError

PATIENCE = 300
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
FIRST_WORD, PROMPT_TOKENS = 259, 16  # tokens before the first word stand for bytes


def await_model(port: int) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            DIRECT.open(f"http://127.0.0.1:{port}/health", timeout=PATIENCE).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    raise BenchError("llama-server did not load its model")


def answer(port: int, topic: int, tokens: int) -> str:
    """The likeliest tokens after a prompt, which is another for each topic."""
    prompt = [FIRST_WORD + topic + 7 * place for place in range(PROMPT_TOKENS)]
    question = {"prompt": prompt, "n_predict": tokens, "temperature": 0}
    question |= {"cache_prompt": False, "ignore_eos": True}
    address = f"http://127.0.0.1:{port}/completion"
    with DIRECT.open(address, json.dumps(question).encode(), PATIENCE) as stream:
        reply = json.load(stream)
    if reply["tokens_predicted"] != tokens:
        raise BenchError(f"llama-server gave {reply['tokens_predicted']} of {tokens} tokens")
    return str(reply["content"])


def answers(ports: list[int], tokens: int) -> list[str]:
    """All at once, each on a topic of its own."""
    with ThreadPoolExecutor(len(ports)) as pool:
        return list(pool.map(answer, ports, range(len(ports)), [tokens] * len(ports)))
