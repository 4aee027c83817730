"""Asking a language model for a faster file, at an endpoint that speaks OpenAI's protocol."""

import re
from dataclasses import dataclass

import httpx

from stepjudge.contract.errors import ErrorCode
from stepjudge.contract.text import plain
from stepjudge.hparams.public import publish
from stepjudge.hparams.settings import Hparams
from stepjudge.planner.notebook import Attempt, Notebook

_RULES = """You speed up a PyTorch training file for a contest. The score is MFU.
A judge calls inner_steps(model, data_iterator, optimizer, num_steps, device, num_gpus) on every \
rank, with torch.distributed ready. get_strategy() returns a literal dict of dp_size, tp_size, \
pp_size and cp_size, whose product is the number of ranks. The judge compares the loss, logits and \
weights with a reference, so every token must be trained, with the same optimizer and precision. \
Communication is slow. The file may import torch and stepjudge.parallel, and may not touch files, \
the network or the clock.
Make one change that is likely to help. Name it in one sentence, and then give the whole file in \
one ```python block."""
_CODE = re.compile(r"^```[ \t]*(?:python3?|py)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)
_REMEMBERED = 5
_QUOTED = 400
_HOPELESS = (401, 403, 404)


@dataclass(frozen=True)
class Adviser:
    endpoint: str
    model: str
    key: str | None
    seconds: float

    def propose(self, notebook: Notebook, hparams: Hparams) -> Attempt:
        """A reply without a file is an attempt too, so that the model hears of it."""
        try:
            reply, cut_off = self._ask(_question(notebook, hparams))
        except httpx.TimeoutException:
            return _no_file(f"The model gave no answer within {self.seconds:g} s.")
        except httpx.HTTPError as error:
            return _no_file(f"The endpoint failed: {error}".splitlines()[0])
        except (ValueError, LookupError, TypeError):
            return _no_file("The endpoint's answer is not a chat completion.")
        files = [code for code in _CODE.findall(reply) if "def inner_steps" in code]
        if not files:
            reason = "has no ```python block that defines inner_steps"
            if cut_off:
                reason = "reached the endpoint's limit of tokens before it had a whole file"
            return _no_file(f"The reply {reason}.\n{plain(reply, _QUOTED)}")
        text = files[-1].encode(errors="replace").decode()
        if any(text.strip() == attempt.text.strip() for attempt in notebook.attempts):
            return _no_file("The reply repeats a file that has been tried.")
        words = reply.rpartition("</think>")[2].partition("```")[0]
        return Attempt(origin="model", title=plain(" ".join(words.split()))[:100], text=text)

    def _ask(self, question: str) -> tuple[str, bool]:
        """The reply, and whether it was cut off."""
        messages = [{"role": "system", "content": _RULES}, {"role": "user", "content": question}]
        response = httpx.post(
            f"{self.endpoint.rstrip('/')}/chat/completions",
            json={"model": self.model, "messages": messages},
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=self.seconds,
        )
        if response.status_code in _HOPELESS:
            raise ErrorCode.invalid_option(
                f"{self.endpoint} answered {response.status_code}. Check --endpoint, which "
                "usually ends in /v1, and --model and OPENAI_API_KEY."
            )
        choice = response.raise_for_status().json()["choices"][0]
        return str(choice["message"]["content"]), choice.get("finish_reason") == "length"


def _question(notebook: Notebook, hparams: Hparams) -> str:
    best = notebook.best
    tried = [
        f"- {attempt.title}: {attempt.outcome}. {attempt.report[:1500]}"
        for attempt in notebook.attempts[1:][-_REMEMBERED:]
    ]
    parts = (
        f"The benchmark:\n{publish(hparams)}",
        f"The best file so far:\n```python\n{best.text}```",
        f"Its profile:\n{best.report}",
        "\n".join(["The last attempts:", *tried]) if tried else "",
    )
    return "\n\n".join(parts)


def _no_file(reason: str) -> Attempt:
    return Attempt(
        origin="model", title="no file", text="", outcome="no file", report=plain(reason)
    )
