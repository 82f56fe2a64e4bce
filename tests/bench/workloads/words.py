"""A mix of what scripts do: calls, strings, dictionaries, sorting, JSON and regular expressions."""

import json
import random
import re
from collections import Counter


def distance(left: str, right: str) -> int:
    previous = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        current = [i]
        for j, b in enumerate(right):
            current.append(min(previous[j + 1] + 1, current[j] + 1, previous[j] + (a != b)))
        previous = current
    return previous[-1]


generator = random.Random(1)
words = ["".join(generator.choices("etaoinshr", k=generator.randint(2, 9))) for _ in range(60000)]
counts = json.loads(json.dumps(Counter(re.findall(r"\b[aeio]\w+", " ".join(words)))))
print(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10])
print(sum(map(distance, words[:20000], words[20000:])))
